package balancing_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/contract/api"
)

func TestRoundRobinTakesTurns(t *testing.T) {
	s := newScene(t, 3, nil)
	s.needs(nil, "balancer", "round-robin", "random", func(p policy) error {
		call := s.get(s.web(p))
		for range 20 {
			if err := between("backends in three calls", len(harness.Count(t, 3, call)), 3, 3); err != nil {
				return err
			}
		}
		return nil
	})
}

func TestLeastRequestAvoidsAnOccupiedBackend(t *testing.T) {
	s := newScene(t, 3, holding)
	s.needs(nil, "balancer", "least-request", "random", func(p policy) error {
		web := s.web(p)
		held, release := s.hold(web, 1)
		defer release()
		return between("calls to the occupied backend", harness.Count(t, 60, s.get(web))[s.backends[slices.Index(held, 1)].Name], 0, 0)
	})
}

func TestDefaultBalancerAvoidsASlowBackend(t *testing.T) {
	s := newScene(t, 4, nil)
	s.backends[0].App.SetDelay(200 * time.Millisecond)
	s.needs(nil, "balancer", "p2c", "least-request", func(p policy) error {
		call, slow := s.get(s.web(p)), 0
		for n := 0; n < 300 && slow <= 20; n++ {
			slow += harness.Count(t, 1, call)["web-0"]
		}
		return between("of at most 300 calls, to the slow backend", slow, 1, 20)
	})
}

func TestWeightedFollowsLoadReports(t *testing.T) {
	s := newScene(t, 2, func(index int, app http.Handler) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Endpoint-Load-Metrics", "TEXT rps_fractional=100, cpu_utilization="+[]string{"0.9", "0.1"}[index])
			app.ServeHTTP(w, r)
		}
	})
	s.needs(nil, "balancer", "weighted", "random", func(p policy) error {
		web := s.web(p)
		harness.Count(t, 40, s.get(web))
		if p["balancer"] == "weighted" {
			harness.Eventually(t, func() error {
				return between("share after the blackout, in percent", int(s.view(web, 0).Share*100+0.5), 10, 10)
			})
		}
		return between("of 400 calls, to the strained backend", harness.Count(t, 400, s.get(web))["web-0"], 10, 80)
	})
}

func TestSubsettingRules(t *testing.T) {
	s := newScene(t, 4, nil)
	callers := s.lab.Pods(2, harness.PodSpec{Name: "pair"})
	windows := func(p policy) (sizes, together int) {
		web, all := s.web(p), map[string]bool{}
		for _, caller := range callers {
			caller.AwaitCluster(web.Addr(), func(c api.Cluster) error {
				if c.Subsetting != p["subsetting"] {
					return fmt.Errorf("the rule is %s", c.Subsetting)
				}
				return nil
			})
			for name := range harness.Count(t, 60, caller.HTTP1Caller(web.URL("/"))) {
				sizes, all[name] = sizes+1, true
			}
		}
		return sizes, len(all)
	}
	for rule, least := range map[string]int{"aperture": 4, "rounds": 4, "rendezvous": 2} {
		s.needs(policy{"subsetting": rule}, "window", "2", "off", func(p policy) error {
			sizes, together := windows(p)
			harness.Must(t, between(rule+": backends used by either caller", together, least, 4))
			return between(rule+": connections", sizes, 4, 4)
		})
	}
}

func TestZonePreferenceSpillsWhenTheZoneFails(t *testing.T) {
	s := newScene(t, 4, nil)
	for i, pod := range append([]*harness.Pod{s.caller}, s.backends...) {
		pod.Edit(func(object *corev1.Pod) {
			metav1.SetMetaDataLabel(&object.ObjectMeta, corev1.LabelTopologyZone, []string{"east", "east", "east", "west", "west"}[i])
		})
	}
	s.needs(nil, "zone", "prefer", "off", func(p policy) error {
		answers := harness.Count(t, 100, s.get(s.web(p)))
		// On a slow machine, a few calls leave the zone to see whether another is faster.
		return between("of 100 calls, to the other zone", answers["web-2"]+answers["web-3"], 0, 10)
	})
	web := s.web(policy{"zone": "prefer"})
	s.backends[0].App.Close()
	s.backends[1].App.Close()
	harness.Must(t, between("backends in use", len(harness.Count(t, 60, s.get(web))), 2, 2))
}

func TestTrafficPercentPinsTheOtherConnections(t *testing.T) {
	s := newScene(t, 2, nil)
	pinnedOf := func(connections, least, most int) func(policy) error {
		return func(p policy) error {
			web, pinned := s.web(p), 0
			for range connections {
				if len(harness.Count(t, 4, s.get(web))) == 1 {
					pinned++
				}
			}
			return between("connections that stayed on one backend", pinned, least, most)
		}
	}
	s.needs(roundRobin, "traffic-percent", "0", "100", pinnedOf(10, 10, 10))
	s.needs(roundRobin, "traffic-percent", "50", "0", pinnedOf(60, 10, 50))
}

func TestBusyBackendHandsRequestsBackAndEachRunsOnce(t *testing.T) {
	s := newScene(t, 3, func(index int, app http.Handler) http.HandlerFunc {
		var worker sync.Mutex
		work := rand.New(rand.NewPCG(1, uint64(index)))
		return func(w http.ResponseWriter, r *http.Request) {
			worker.Lock()
			defer worker.Unlock()
			time.Sleep(time.Duration(work.ExpFloat64() * float64(8*time.Millisecond)))
			app.ServeHTTP(w, r)
		}
	})
	// A second caller, which heeds no load, makes queues that the first cannot know of.
	other := s.lab.Pod(harness.PodSpec{Name: "other", Annotations: policy{"balancer": "random"}})
	// The first run goes on until it has seen enough, and the second is as long.
	const enough = 20
	limit := 2000
	s.needs(nil, "hand-back", "auto", "off", func(p policy) error {
		web, before := s.web(p), s.requests()
		others := harness.StartLoad(t, 10, other.HTTP1Caller(web.URL("/echo")))
		ours := harness.StartLoad(t, 2, func(ctx context.Context) (string, error) {
			got, err := s.send(ctx, "POST", web.URL("/echo"), nil)
			if err == nil && got.status != http.StatusOK {
				err = fmt.Errorf("got %+v", got)
			}
			return got.backend, err
		})
		attempts := func() (total int) {
			for _, backend := range s.cluster(web).Backends {
				total += int(backend.Requests)
			}
			return total
		}
		for ours.Calls() < limit && attempts()-ours.Calls() < 2*enough {
			ours.Await(50)
		}
		ours.StopClean()
		others.StopClean()
		if ran, sent := s.requests()-before, ours.Calls()+others.Calls(); ran != sent {
			t.Errorf("%d calls ran %d times", sent, ran)
		}
		limit = ours.Calls()
		handedBack := attempts() - limit
		t.Logf("%d of %d calls were handed back", handedBack, ours.Calls())
		return between("hand-backs", handedBack, enough, limit/4)
	})
}
