package traces

import (
	"encoding/pem"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/outrigger-mesh/outrigger/internal/testkit/otlptest"
)

func TestAnHTTPSReceiverIsVerified(t *testing.T) {
	var receiver otlptest.Receiver
	server := httptest.NewTLSServer(&receiver)
	defer server.Close()
	file := filepath.Join(t.TempDir(), "roots.pem")
	if err := os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("SSL_CERT_FILE", file)
	s := &sender{dial: new(net.Dialer).DialContext}
	defer s.close()
	body := encodeBatch(Source{}, []*request{newRequest(traced())})
	if _, err := s.post(t.Context(), server.URL+"/v1/traces", body); err != nil || len(receiver.Spans()) != 2 {
		t.Errorf("%v, with %d spans", err, len(receiver.Spans()))
	}
	_, port, _ := net.SplitHostPort(server.Listener.Addr().String())
	if _, err := s.post(t.Context(), "https://localhost:"+port+"/v1/traces", body); err == nil {
		t.Error("a name that its certificate lacks was accepted")
	}
}
