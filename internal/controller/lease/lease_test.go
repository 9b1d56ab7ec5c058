package lease

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/client-go/rest"

	"github.com/outrigger-mesh/outrigger/internal/kube"
)

// store stands in for an API server that holds one Lease, so that minutes can pass at once. e2e/compat uses a real one.
type store struct {
	mu      sync.Mutex
	lease   *coordinationv1.Lease
	version int
}

func (s *store) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.Method != http.MethodGet {
		var next coordinationv1.Lease
		json.NewDecoder(r.Body).Decode(&next)
		if s.lease != nil && next.ResourceVersion != s.lease.ResourceVersion {
			w.WriteHeader(http.StatusConflict)
			return
		}
		s.version++
		s.lease, next.ResourceVersion = &next, strconv.Itoa(s.version)
	}
	if s.lease == nil {
		w.WriteHeader(http.StatusNotFound)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	json.NewEncoder(w).Encode(s.lease)
}

type replica struct {
	store           *store
	cutOff, leading atomic.Bool
	stop            func()
}

func (r *replica) RoundTrip(request *http.Request) (*http.Response, error) {
	if r.cutOff.Load() {
		return nil, errors.New("no route to host")
	}
	recorder := httptest.NewRecorder()
	r.store.ServeHTTP(recorder, request)
	return recorder.Result(), nil
}

// elect starts two replicas, and fails the test if they ever lead at once.
func elect(t *testing.T) (leader, follower *replica) {
	var leaders atomic.Int32
	shared := &store{}
	replicas := []*replica{{store: shared}, {store: shared}}
	for _, r := range replicas {
		cluster, err := kube.New(&rest.Config{Host: "http://127.0.0.1", Transport: r})
		if err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		r.stop = func() { cancel(); running.Wait() }
		t.Cleanup(r.stop)
		running.Go(func() {
			New(cluster, "mesh", "test", zap.NewNop()).Run(ctx, func(term context.Context) {
				if leaders.Add(1) > 1 {
					t.Error("both lead")
				}
				r.leading.Store(true)
				<-term.Done()
				r.leading.Store(false)
				leaders.Add(-1)
			})
		})
	}
	synctest.Wait()
	leader, follower = replicas[0], replicas[1]
	if follower.leading.Load() {
		leader, follower = follower, leader
	}
	expectLeader(t, 10*duration, leader)
	return leader, follower
}

func expectLeader(t *testing.T, after time.Duration, want *replica) {
	t.Helper()
	time.Sleep(after)
	synctest.Wait()
	if !want.leading.Load() {
		t.Fatalf("after %v it does not lead", after)
	}
}

func TestALeaderThatStopsHandsOverAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leader, follower := elect(t)
		leader.stop()
		expectLeader(t, retryEvery, follower)
	})
}

func TestALeaderThatIsCutOffStepsDownBeforeItIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leader, follower := elect(t)
		leader.cutOff.Store(true)
		expectLeader(t, duration+2*retryEvery, follower)
		leader.cutOff.Store(false)
		expectLeader(t, 10*duration, follower)
	})
}
