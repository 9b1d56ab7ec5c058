package sim

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/lb"
)

const (
	service = "shop/payments:80"
	// failureStatus is what a failing backend answers, as far as retry-on is concerned.
	failureStatus = 503
)

// epoch is the virtual clock's zero. Every backend became ready long before.
var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// Rule is a way of balancing.
type Rule struct {
	Name string
	// About says what is modelled and what is left out.
	About string

	// install sets up what a run's callers share, and returns the maker of each one's chooser.
	install func(w *world) newChooser
	// subset returns the places in pods of the backends that a caller connects to.
	subset func(caller place, pods []lb.Backend) []int
}

type newChooser func(caller int, random *rand.Rand) chooser

// place is where a caller stands among its replicas.
type place struct {
	id string
	// index is its place in hash order, as the controller gives it; ordinal is that in order of age.
	index, ordinal, replicas int
}

func (p place) caller() lb.Caller {
	return lb.Caller{ID: p.id, Workload: "shop/web", Index: p.index, Replicas: p.replicas}
}

func callerID(seed uint64, ordinal int) string { return fmt.Sprintf("caller-%d-%d", seed, ordinal) }

func (w *world) place(caller int) place {
	return place{callerID(w.seed, caller), caller, caller, w.fleet.Callers}
}

func pod(seed uint64, n int) lb.Backend {
	return lb.Backend{
		ID:         fmt.Sprintf("backend-%d-%d", seed, n),
		Address:    netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)}), 8080),
		ReadySince: epoch.Add(-maxTime),
	}
}

func pods(seed uint64, count int) []lb.Backend {
	list := make([]lb.Backend, count)
	for n := range list {
		list[n] = pod(seed, n)
	}
	return list
}

// pods returns the listed backends as service discovery gives them.
func (w *world) pods() []lb.Backend {
	list := make([]lb.Backend, len(w.listed))
	for i, n := range w.listed {
		list[i] = pod(w.seed, n)
		if startedAt := w.backends[n].startedAt; startedAt > 0 {
			list[i].ReadySince = epoch.Add(startedAt)
		}
	}
	return list
}

// paths gives each kind of request a path of its own.
var paths = [...]string{ordinary: "/call", bad: "/bad", stream: "/stream", poll: "/poll"}

// Outrigger returns the rule that runs package lb under a call policy.
func Outrigger(name string, call policy.Call) Rule {
	return Rule{
		Name:  name,
		About: "The sidecar's own balancing code.",
		install: func(w *world) newChooser {
			list := w.pods()
			var sidecars []*sidecar
			w.onListChange = func() {
				list = w.pods()
				for caller, s := range sidecars {
					s.balancer.Update(w.clock(), call.Balancing, w.place(caller).caller(), list)
				}
			}
			return func(caller int, random *rand.Rand) chooser {
				balancer := lb.New(service, random)
				balancer.Update(epoch, call.Balancing, w.place(caller).caller(), list)
				sidecars = append(sidecars, &sidecar{w, &call, balancer})
				return sidecars[caller]
			}
		},
		subset: func(caller place, list []lb.Backend) []int {
			balancer := lb.New(service, rand.New(rand.NewPCG(0, 0)))
			balancer.Update(epoch, call.Balancing, caller.caller(), list)
			return balancer.Window(epoch)
		},
	}
}

// sidecar drives a balancer as the proxy does.
type sidecar struct {
	world    *world
	call     *policy.Call
	balancer *lb.Balancer
}

func (s *sidecar) choose(r *request) (int, bool) {
	request := lb.Request{Refusable: true, Tried: r.picks, LongLived: r.kind == stream, Path: paths[r.kind]}
	if r.pinned {
		request.Only, r.pinned = pod(s.world.seed, r.backend).ID, false
	}
	if s.call.Balancing.Algorithm == lb.Hash {
		request.Hash, request.HasHash = lb.HashKey(fmt.Sprint(r.key)), true
	}
	pick, found := s.balancer.Pick(epoch.Add(s.world.now), request)
	if found {
		r.picks, r.busyAbove, r.longLived = append(r.picks, pick), pick.BusyAbove, pick.LongLived
	}
	return s.world.listed[pick.Index], found
}

func (s *sidecar) learn(r *request) bool {
	now, pick := epoch.Add(s.world.now), r.picks[len(r.picks)-1]
	if r.outcome != lb.Unreachable && r.outcome != lb.Cancelled && r.outcome != lb.TimedOut {
		s.balancer.Replied(now, pick, lb.Reply{Load: r.load, Streams: r.streams})
		if s.call.Balancing.Algorithm == lb.Weighted {
			s.balancer.Report(now, pick, s.world.backends[r.backend].report)
		}
	}
	if r.kind == stream && r.outcome == lb.Success {
		return false // It stays open.
	}
	s.balancer.Done(now, pick, r.outcome)
	if r.outcome != lb.Failure {
		return false
	}
	on := &s.call.RetryOn
	return (on.ServerError || slices.Contains(on.Statuses, failureStatus)) && r.retries < s.call.Retries && s.balancer.AllowRetry(now)
}
