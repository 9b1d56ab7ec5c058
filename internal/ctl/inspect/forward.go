package inspect

import (
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/kube"
)

// causeTimeout is how long the node has to say why a forwarded connection ended.
const causeTimeout = time.Second

// forward connects to a pod's admin port through the API server, with no local port in between.
func forward(cluster *kube.Client, namespace, name string) (net.Conn, error) {
	url := cluster.Core.Post().Namespace(namespace).Resource("pods").Name(name).SubResource("portforward").URL()
	overWebSocket, err := portforward.NewSPDYOverWebsocketDialerForStreaming(url, cluster.Config)
	if err != nil {
		return nil, err
	}
	transport, upgrader, err := spdy.RoundTripperFor(cluster.Config)
	if err != nil {
		return nil, err
	}
	direct := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, url)
	dialer := portforward.NewFallbackDialerForStreaming(overWebSocket, direct, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
	session, _, err := dialer.Dial(portforward.PortForwardProtocolV1Name)
	if err != nil {
		return nil, err
	}
	conn, err := openStreams(session)
	if err != nil {
		session.Close()
	}
	return conn, err
}

func openStreams(session httpstream.Connection) (net.Conn, error) {
	open := func(kind string) (httpstream.Stream, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		headers.Set(corev1.PortHeader, strconv.Itoa(api.Port))
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		return session.CreateStream(headers)
	}
	problems, err := open(corev1.StreamTypeError)
	if err != nil {
		return nil, err
	}
	problems.Close() // Only the node writes to it.
	data, err := open(corev1.StreamTypeData)
	if err != nil {
		return nil, err
	}
	return &forwarded{data: data, problems: problems, session: session}, nil
}

// forwarded is a port-forward as a net.Conn. It has no deadlines; net/http closes it to cancel.
type forwarded struct {
	data, problems httpstream.Stream
	session        httpstream.Connection
}

func (f *forwarded) Read(p []byte) (int, error) {
	n, err := f.data.Read(p)
	if errors.Is(err, io.EOF) {
		defer time.AfterFunc(causeTimeout, func() { _ = f.problems.Reset() }).Stop()
		if cause, _ := io.ReadAll(io.LimitReader(f.problems, 4<<10)); len(cause) > 0 {
			err = errors.New(string(cause))
		}
	}
	return n, err
}

func (f *forwarded) Write(p []byte) (int, error)    { return f.data.Write(p) }
func (f *forwarded) Close() error                   { _ = f.data.Reset(); return f.session.Close() }
func (*forwarded) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (*forwarded) RemoteAddr() net.Addr             { return &net.TCPAddr{Port: api.Port} }
func (*forwarded) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (*forwarded) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (*forwarded) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }
