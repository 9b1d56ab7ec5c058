//go:build soak

package soak

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/testkit/pkitest"
)

// rotation is the state of the root's endless replacement: A, then A and B, then B signs, then B alone.
type rotation struct {
	old, next *pkitest.Certificate
	switched  bool
	completed int
}

// rotateRoot takes the next step, if every sidecar has followed the last.
func (s *site) rotateRoot() {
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
	}
	roots, err := os.ReadFile(filepath.Join(s.lab.CADir, "ca.crt"))
	harness.Must(s.t, err)
	pkitest.WriteFile(s.t, s.lab.RootsFile(), roots)
}

func (r *rotation) nextName() string { return r.next.Chain[0].Subject.String() }
