package security

import (
	"encoding/binary"
	"io"
	"net"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/link"
	"github.com/outrigger-mesh/outrigger/internal/testkit/pkitest"
)

// The parts of HTTP/2's framing that one request on stream 1 needs (RFC 9113 §4.1, §6).
const (
	frameHeadSize             = 9
	frameData, frameHeaders   = 0, 1
	frameWindowUpdate         = 8
	flagEndStream, flagEndAll = 1, 4
)

func frame(kind, flags byte, payload []byte) []byte {
	head := binary.BigEndian.AppendUint32(nil, uint32(len(payload))<<8|uint32(kind))
	return append(binary.BigEndian.AppendUint32(append(head, flags), 1), payload...)
}

// awaitAnswer reads until the sidecar answers or refuses the request, or ends the link.
func awaitAnswer(conn net.Conn) {
	for head := make([]byte, frameHeadSize); ; {
		if _, err := io.ReadFull(conn, head); err != nil || binary.BigEndian.Uint32(head[5:]) == 1 && head[3] != frameWindowUpdate {
			return
		}
		io.CopyN(io.Discard, conn, int64(binary.BigEndian.Uint32(head)>>8))
	}
}

// A certificate says who a caller is, not that it runs our sidecar.
func TestACallerThatWritesTheLinkItselfCannotChooseItsClientID(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	web, app, _ := startWitness(t, l)
	outsider := l.Pod(unmeshed("outsider"))
	config := linkClient(pkitest.Load(t, l.CADir).Leaf(identity("caller")).TLS())

	var copies []message.Field
	for _, name := range []string{"outrigger-client-id", "outrigger_client_id", "outrigger.client.id"} {
		copies = append(copies, message.Field{Name: name, Value: forged})
	}
	const line = "\r\noutrigger-client-id: " + forged + "\r\nx"
	for _, version := range []message.Version{message.HTTP11, message.HTTP2} {
		for _, attempt := range []struct {
			name, target     string
			fields, trailers []message.Field
			served           int
		}{
			{name: "fields", target: "/", fields: copies, served: 1},
			{name: "trailers", target: "/", trailers: copies, served: 1},
			{name: "a line in a value", target: "/", fields: []message.Field{{Name: "x", Value: "y" + line + ": z"}}},
			{name: "a line in a name", target: "/", fields: []message.Field{{Name: "x: y" + line, Value: "z"}}},
			{name: "a line in the target", target: "/ HTTP/1.1" + line + ":"},
		} {
			head := &message.Head{Version: version, Method: "POST", Target: attempt.target, Scheme: "http", Authority: "web", Fields: attempt.fields}
			if version == message.HTTP11 {
				head.Fields = append([]message.Field{{Name: "Host", Value: "web"}, {Name: "Transfer-Encoding", Value: "chunked"}}, head.Fields...)
			}
			conn, err := openLink(outsider, web.Addr(httpPort), config)
			harness.Must(t, err)
			conn.Write(frame(frameHeaders, flagEndAll, new(link.Dialect).AppendHead(nil, head)))
			conn.Write(frame(frameData, 0, []byte("x")))
			conn.Write(frame(frameHeaders, flagEndAll|flagEndStream, new(link.Dialect).AppendTrailers(nil, attempt.trailers)))
			awaitAnswer(conn)
			app.expect(t, attempt.name, attempt.served, []string{identity("caller")})
		}
	}
}
