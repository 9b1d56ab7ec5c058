package detect

import (
	"crypto/tls"
	"net"
	"strings"
	"testing"

	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/h2"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/link"
)

// helloCatcher keeps a handshake's first write and ends it there.
type helloCatcher struct {
	net.Conn
	hello string
}

func (c *helloCatcher) Write(p []byte) (int, error) {
	c.hello = string(p)
	return 0, net.ErrClosed
}

func clientHello(protocols ...string) string {
	catcher := &helloCatcher{}
	tls.Client(catcher, &tls.Config{ServerName: link.ALPN, NextProtos: protocols}).Handshake()
	return catcher.hello
}

func examples() map[string]Verdict {
	return map[string]Verdict{
		"GET / HTTP/1.1\r\n":                   HTTP1,
		"\r\nPROPFIND /dav HTTP/1.0\n":         HTTP1,
		"GET /" + strings.Repeat("a", maxLine): HTTP1,
		h2.Preface:                             HTTP2,
		clientHello("outrigger/2", link.ALPN):  Link,
		clientHello("h2", "http/1.1"):          TLS,
		clientHello():                          TLS,
		"GET /par":                             ProbablyHTTP,
		"PRI * HT":                             ProbablyHTTP,
		"PO":                                   Unclear,
		"GET key\r\n":                          Other,
		"*1\r\n$4\r\nPING\r\n":                 Other,
		"PING":                                 Other,
		"hello":                                Other,
		"OPTIONS rtsp://camera/ RTSP/1.0\r\n":  Other,
		"\x00\x00\x00\x08\x04\xd2\x16\x2f":     Other,
		"\x16\x00\x00\x00 a length-prefixed note": Other,
	}
}

func TestFirstBytesAreClassified(t *testing.T) {
	for input, want := range examples() {
		if got := Classify([]byte(input)); got != want {
			t.Errorf("%.40q: got %d, want %d", input, got, want)
		}
	}
}

func TestOurOwnProtocolsAreWaitedForWhereverTheyAreSplit(t *testing.T) {
	for _, input := range []string{"\r\nDELETE /a HTTP/1.1\r\n", "CONNECT a:1 HTTP/1.1\r\n", h2.Preface, clientHello(link.ALPN)} {
		for n := range len(input) {
			if got := Classify([]byte(input[:n])); got.Final() {
				t.Errorf("%.40q: got %d after %d bytes", input, got, n)
			}
		}
	}
}

func FuzzMoreBytesNeverUndoARecognisedProtocol(f *testing.F) {
	for input := range examples() {
		f.Add([]byte(input), []byte("more"))
	}
	f.Fuzz(func(t *testing.T, input, more []byte) {
		first := Classify(input)
		if !first.Final() && len(input) > 17<<10 {
			t.Fatal("detection waits without bound")
		}
		if then := Classify(append(input, more...)); first.Final() && first != Other && then != first {
			t.Fatalf("%d became %d", first, then)
		}
	})
}
