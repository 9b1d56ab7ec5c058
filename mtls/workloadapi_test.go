package mtls

import (
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/testkit/pkitest"
)

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never saw %s", what)
		}
	}
}

func TestAnAgentsCertificatesAndRootsAreFollowedAcrossItsRestart(t *testing.T) {
	socket := filepath.Join(pkitest.ShortTempDir(t), "agent.sock")
	a, b := pkitest.NewRoot(t), pkitest.NewRoot(t)
	first, second, third := a.Leaf(web), b.Intermediate().Leaf(web), b.Leaf(web)
	agent := pkitest.StartAgent(t, socket, first, a)
	var changes atomic.Int32
	c := start(t, must(FromWorkloadAPI(socket)), Options{OnRootsChange: func() { changes.Add(1) }})
	eventually(t, "a certificate", func() bool { return c.Ready() == nil })
	expectLeaf(t, c, first)

	agent.Set(second, a, b)
	eventually(t, "the new roots", func() bool { return changes.Load() == 1 })
	expectLeaf(t, c, second)

	agent.Stop()
	eventually(t, "the agent's absence", func() bool { return c.Status().Error != "" })
	expectLeaf(t, c, second)

	pkitest.StartAgent(t, socket, third, b)
	eventually(t, "the restarted agent", func() bool { return changes.Load() == 2 })
	expectLeaf(t, c, third)
}

func TestABadAgentAddressIsRefusedAtOnce(t *testing.T) {
	for _, address := range []string{"", "unix://", "tcp://agent"} {
		if _, err := FromWorkloadAPI(address); err == nil {
			t.Errorf("%q was accepted", address)
		}
	}
}
