package interception

import (
	"errors"
	"syscall"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

// connect is what `nc -z` does: it connects, and closes without a word.
func connect(t *testing.T, from *harness.Pod, address string) error {
	conn, err := from.DialContext(harness.Context(t), "tcp", address)
	if err == nil {
		conn.Close()
	}
	return err
}

func expectRefused(t *testing.T, from *harness.Pod, address string) {
	t.Helper()
	if err := connect(t, from, address); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("%s connected to %s and got %v, want a refusal", from.Name, address, err)
	}
}

func TestAPortOnWhichTheApplicationDoesNotListenRefuses(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "app", Stack: harness.DualStack}, harness.PodSpec{Name: "plain", Stack: harness.DualStack, Unmeshed: true})
	app, plain := pods[0], pods[1]
	app.Listen("127.0.0.1:5433")
	app.Listen("[::1]:5433")
	for _, ip := range app.IPs {
		expectRefused(t, plain, at(ip, 5432))
		expectRefused(t, plain, at(ip, 5433))
	}
	listener := app.Listen(":5432")
	for _, ip := range app.IPs {
		harness.Must(t, connect(t, plain, at(ip, 5432)))
	}
	listener.Close()
	expectRefused(t, plain, app.Addr(5432))
}
