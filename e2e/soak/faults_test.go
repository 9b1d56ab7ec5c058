//go:build soak

package soak

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/testkit/pkitest"
)

const (
	// calm follows each fault. It is longer than noticeWithin, so callers have dealt with one before the next.
	calm = noticeWithin + 500*time.Millisecond
	// longestOutage is for what comes back: a paused sidecar, dropped packets, the controller.
	longestOutage = 3 * time.Second
)

type fault struct {
	name string
	// fatal faults end the pod. They spare backend 0, which is watched for leaks.
	fatal bool
	do    func(s *soak, victim *backend, outage time.Duration)
}

var faults = []fault{
	{"drain", true, func(s *soak, victim *backend, _ time.Duration) {
		victim.MarkTerminating()
		harness.Must(s.t, victim.Sidecar.Signal(syscall.SIGTERM))
		harness.Must(s.t, victim.Sidecar.Wait(harness.Context(s.t)))
	}},
	{"kill", true, func(s *soak, victim *backend, _ time.Duration) {
		s.ledger.lose(victim.Name, false, func() {
			victim.Sidecar.Kill()
			victim.stop()
		})
	}},
	{"cut off for good", true, func(s *soak, victim *backend, outage time.Duration) {
		s.ledger.lose(victim.Name, true, victim.dropPackets)
		time.Sleep(outage)
	}},
	{"cut off for a while", false, func(s *soak, victim *backend, outage time.Duration) {
		victim.dropPackets() // TCP sends again, so nothing may be lost
		time.Sleep(outage)
		victim.Exec("nft", "delete table inet soak")
	}},
	{"pause", false, func(s *soak, victim *backend, outage time.Duration) {
		harness.Must(s.t, victim.Sidecar.Signal(syscall.SIGSTOP))
		time.Sleep(outage)
		harness.Must(s.t, victim.Sidecar.Signal(syscall.SIGCONT))
	}},
	{"restart the controller", false, func(s *soak, _ *backend, outage time.Duration) {
		s.lab.Controller.Kill()
		time.Sleep(outage)
		s.lab.StartController()
	}},
}

func (b *backend) dropPackets() {
	b.Exec("nft", "add table inet soak; "+
		"add chain inet soak in { type filter hook prerouting priority raw; }; add rule inet soak in iifname eth0 drop; "+
		"add chain inet soak out { type filter hook postrouting priority raw; }; add rule inet soak out oifname eth0 drop")
}

// round does every fault once, in the seed's order, unless done says to stop first.
func (s *soak) round(done func() bool) {
	for _, i := range s.random.Perm(len(faults)) {
		if done() {
			return
		}
		fault, place := faults[i], s.random.IntN(len(s.backends))
		if fault.fatal {
			place = 1 + s.random.IntN(len(s.backends)-1)
		}
		victim, outage := s.backends[place], time.Duration(1+s.random.Int64N(int64(longestOutage)))
		s.logf("%s (%s, %.1fs)", fault.name, victim.Name, outage.Seconds())
		fault.do(s, victim, outage)
		if fault.fatal {
			victim.Destroy()
			victim.stop()
			victim.Publish(false)
			s.backends[place] = s.newBackend()
			s.service.SetBackends(s.backendPods()...)
		}
		time.Sleep(calm)
		s.rotateRoot()
	}
}

// rotation is the state of the root's endless replacement: A, then A and B, then B signs, then B alone.
type rotation struct {
	old, next *pkitest.Certificate
	switched  bool
	completed int
}

// rotateRoot takes the next step, if every sidecar has followed the last.
func (s *soak) rotateRoot() {
	r := &s.rotation
	everywhere := func(holds func(api.Certs) bool) bool {
		return !slices.ContainsFunc(append(s.backendPods(), s.callers...), func(pod *harness.Pod) bool {
			return !holds(harness.AdminJSON[api.Certs](pod, "/certs"))
		})
	}
	switch {
	case r.next == nil:
		r.old, r.next = pkitest.Load(s.t, s.lab.CADir), pkitest.NewRoot(s.t)
		r.old.WriteFolder(s.lab.CADir, r.old, r.next)
	case !r.switched:
		r.switched = everywhere(func(c api.Certs) bool {
			return slices.ContainsFunc(c.Roots, func(root api.Certificate) bool { return root.Subject == r.nextName() })
		})
		if r.switched {
			r.next.WriteFolder(s.lab.CADir, r.old, r.next)
		}
	case everywhere(func(c api.Certs) bool { return c.Chain[0].Issuer == r.nextName() }):
		r.next.WriteFolder(s.lab.CADir, r.next)
		*r = rotation{completed: r.completed + 1}
		s.logf("withdraw the old root")
	}
	roots, err := os.ReadFile(filepath.Join(s.lab.CADir, "ca.crt"))
	harness.Must(s.t, err)
	pkitest.WriteFile(s.t, s.lab.RootsFile(), roots)
}

func (r *rotation) nextName() string { return r.next.Chain[0].Subject.String() }

func (s *soak) logf(format string, args ...any) {
	s.t.Logf("%7.2fs %8d requests: %s", time.Since(s.began).Seconds(), s.ledger.requests(), fmt.Sprintf(format, args...))
}
