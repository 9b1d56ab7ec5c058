// Package kubetest is a stand-in for the part of the Kubernetes API that the operator's commands use: it serves
// objects, and forwards ports over TLS and WebSocket as the API server does.
package kubetest

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

// Dial connects to the port that a client forwards.
type Dial func(context.Context) (net.Conn, error)

// Server is one cluster.
type Server struct {
	// Kubeconfig is a file that leads here, with "default" as its namespace.
	Kubeconfig string
	// ForwardDelay is added to the opening of each port-forward.
	ForwardDelay time.Duration

	ctx      context.Context
	mu       sync.Mutex
	pods     []*corev1.Pod
	dials    map[string]Dial
	objects  map[string]string
	requests []string
}

// New starts a Server that ends with the test.
func New(t testing.TB) *Server {
	s := &Server{ctx: t.Context(), dials: map[string]Dial{}, objects: map[string]string{}, Kubeconfig: filepath.Join(t.TempDir(), "kubeconfig")}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /api/v1/pods", s.listPods)
	mux.HandleFunc("GET /api/v1/namespaces/{namespace}/pods", s.listPods)
	mux.HandleFunc("GET /api/v1/namespaces/{namespace}/pods/{name}", s.getPod)
	mux.HandleFunc("GET /api/v1/namespaces/{namespace}/pods/{name}/portforward", s.forward)
	mux.HandleFunc("GET /", s.getObject)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.requests = append(s.requests, r.Method+" "+r.URL.Path)
		s.mu.Unlock()
		w.Header().Set("Content-Type", "application/json")
		mux.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	root := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	err := clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"test": {Server: server.URL, CertificateAuthorityData: root}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test"}},
		CurrentContext: "test",
	}, s.Kubeconfig)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// AddPod lists a pod. A port-forward to any of its ports uses dial.
func (s *Server) AddPod(pod *corev1.Pod, dial Dial) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pods = append(s.pods, pod)
	s.dials[pod.Namespace+"/"+pod.Name] = dial
}

// AddObject serves JSON at a path.
func (s *Server) AddObject(path, encoded string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.objects[path] = encoded
}

// Requests returns the method and path of each request so far.
func (s *Server) Requests() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

func (s *Server) podsIn(namespace string) (pods []corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, pod := range s.pods {
		if namespace == "" || pod.Namespace == namespace {
			pods = append(pods, *pod)
		}
	}
	return pods
}

func (s *Server) listPods(w http.ResponseWriter, r *http.Request) {
	selector, err := labels.Parse(r.FormValue("labelSelector"))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	pods := slices.DeleteFunc(s.podsIn(r.PathValue("namespace")), func(pod corev1.Pod) bool { return !selector.Matches(labels.Set(pod.Labels)) })
	_ = json.NewEncoder(w).Encode(corev1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}, Items: pods})
}

func (s *Server) getPod(w http.ResponseWriter, r *http.Request) {
	for _, pod := range s.podsIn(r.PathValue("namespace")) {
		if pod.Name == r.PathValue("name") {
			_ = json.NewEncoder(w).Encode(pod)
			return
		}
	}
	http.NotFound(w, r)
}

func (s *Server) getObject(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	encoded, found := s.objects[r.URL.Path]
	s.mu.Unlock()
	if !found {
		http.NotFound(w, r)
		return
	}
	_, _ = io.WriteString(w, encoded)
}

// forward serves one forwarded connection: a stream for errors, and then one for data.
func (s *Server) forward(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	dial := s.dials[r.PathValue("namespace")+"/"+r.PathValue("name")]
	s.mu.Unlock()
	time.Sleep(s.ForwardDelay)
	socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: strings.Split(r.Header.Get("Sec-WebSocket-Protocol"), ",")})
	if err != nil {
		return
	}
	defer func() { _ = socket.CloseNow() }()
	streams := make(chan httpstream.Stream, 2)
	session, err := spdy.NewServerConnection(websocket.NetConn(s.ctx, socket, websocket.MessageBinary), func(stream httpstream.Stream, replied <-chan struct{}) error {
		go func() {
			<-replied
			streams <- stream
		}()
		return nil
	})
	if err != nil {
		return
	}
	byType := map[string]httpstream.Stream{}
	for len(byType) < 2 {
		select {
		case stream := <-streams:
			byType[stream.Headers().Get(corev1.StreamType)] = stream
		case <-session.CloseChan():
			return
		}
	}
	problems, data := byType[corev1.StreamTypeError], byType[corev1.StreamTypeData]
	if err := relay(s.ctx, data, dial); err != nil {
		_, _ = io.WriteString(problems, err.Error())
	}
	problems.Close()
	data.Close()
	<-session.CloseChan()
}

func relay(ctx context.Context, data httpstream.Stream, dial Dial) error {
	conn, err := dial(ctx)
	if err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(conn, data)
		conn.Close()
	}()
	_, _ = io.Copy(data, conn)
	return nil
}
