package testapp

import (
	"bufio"
	"net"
	"net/http"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestEveryProtocolSaysTheNameUntilClose(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	listen := func() net.Listener {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(err)
		return listener
	}
	app, web, rpc, mail := New("web-0"), listen(), listen(), listen()
	app.StartHTTP(web, nil)
	app.StartGRPC(rpc)
	app.StartTCP(mail, nil)

	client, err := DialGRPC(new(net.Dialer).DialContext, rpc.Addr().String())
	must(err)
	defer client.Close()
	conn, err := net.Dial("tcp", mail.Addr().String())
	must(err)
	defer conn.Close()
	calls := map[string]func() (string, error){
		"HTTP": func() (string, error) { return Get(t.Context(), http.DefaultClient, "http://"+web.Addr().String()) },
		"gRPC": func() (string, error) { return Call(t.Context(), client) },
		"TCP": func() (string, error) {
			line, _, err := bufio.NewReader(conn).ReadLine()
			return string(line), err
		},
	}
	for protocol, call := range calls {
		if name, err := call(); name != "web-0" || err != nil {
			t.Errorf("%s: got %q, %v", protocol, name, err)
		}
	}
	if app.Requests() != 2 || app.Connections() != 3 {
		t.Errorf("counted %d requests on %d connections", app.Requests(), app.Connections())
	}
	app.Close()
	for protocol, call := range calls {
		if _, err := call(); err == nil {
			t.Errorf("%s still works after Close", protocol)
		}
	}
}
