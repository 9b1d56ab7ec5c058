package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/outrigger-mesh/outrigger/e2e/cluster/testapi"
)

// longestLoad ends a load that nobody stops.
const longestLoad = 10 * time.Minute

// control takes a test's orders.
type control struct {
	mu   sync.Mutex
	load *load
}

func (c *control) routes() http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /ready", func(http.ResponseWriter, *http.Request) {})
	routes.HandleFunc("POST /calls", withOrders(func(orders []testapi.Calls) testapi.Tally { return startLoad(orders).wait() }))
	routes.HandleFunc("POST /load/start", withOrders(func(orders []testapi.Calls) testapi.Tally {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.load = startLoad(orders)
		return testapi.Tally{}
	}))
	routes.HandleFunc("POST /load/tally", withOrders(func([]testapi.Calls) testapi.Tally { return c.current().soFar() }))
	routes.HandleFunc("POST /load/stop", withOrders(func([]testapi.Calls) testapi.Tally {
		c.current().stop()
		return c.current().wait()
	}))
	routes.HandleFunc("POST /hold", hold)
	return routes
}

func (c *control) current() *load {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.load
}

func withOrders(act func([]testapi.Calls) testapi.Tally) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var orders []testapi.Calls
		if err := json.NewDecoder(r.Body).Decode(&orders); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		_ = json.NewEncoder(w).Encode(act(orders))
	}
}

// hold makes one request to ?address= and sends its own reply's head. The body ends when that connection, left idle, is closed.
func hold(w http.ResponseWriter, r *http.Request) {
	caller := &httpCaller{calls: testapi.Calls{Kind: testapi.GET, Address: r.URL.Query().Get("address")}}
	defer caller.hangUp()
	if _, err := caller.call(""); err != nil || caller.conn == nil {
		http.Error(w, fmt.Sprint("no connection to hold: ", err), http.StatusBadGateway)
		return
	}
	_ = http.NewResponseController(w).Flush()
	_ = caller.conn.SetDeadline(time.Now().Add(longestLoad))
	_, err := caller.reader.ReadByte()
	fmt.Fprint(w, err)
}

// load is a worker for each order, and their common tally.
type load struct {
	stop    context.CancelFunc
	workers sync.WaitGroup
	name    string
	serial  atomic.Int64

	mu    sync.Mutex
	tally testapi.Tally
}

func startLoad(orders []testapi.Calls) *load {
	ctx, stop := context.WithTimeout(context.Background(), longestLoad)
	l := &load{stop: stop, name: rand.Text()[:8]}
	l.tally = testapi.Tally{Failures: map[string]int{}, Pods: map[string]int{}, ClientIDs: map[string]int{}, Sources: map[string]int{}}
	for _, order := range orders {
		l.workers.Go(func() { l.work(ctx, order) })
	}
	return l
}

// pauseAfterFailure keeps one outage from counting as thousands of failures.
const pauseAfterFailure = 20 * time.Millisecond

func (l *load) work(ctx context.Context, order testapi.Calls) {
	var via caller = &httpCaller{calls: order}
	if order.Kind == testapi.GRPC {
		via = &grpcCaller{address: order.Address}
	}
	defer via.hangUp()
	for n := 0; ctx.Err() == nil && (order.Count == 0 || n < order.Count); n++ {
		id := fmt.Sprintf("%s-%s-%d", l.name, order.Kind, l.serial.Add(1))
		reply, err := via.call(id)
		l.record(order.Kind, reply, err)
		if err != nil {
			fmt.Println(time.Now().Format(time.StampMilli), id, order.Address, err)
			time.Sleep(pauseAfterFailure)
		}
		if order.Reconnect {
			via.hangUp()
		}
	}
}

// sourceAddress differs for each connection, and would keep like failures apart.
var sourceAddress = regexp.MustCompile(`\S+->`)

func (l *load) record(kind testapi.Kind, reply testapi.Reply, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tally.Sent++
	if err != nil {
		l.tally.Failed++
		l.tally.Failures[string(kind)+": "+sourceAddress.ReplaceAllString(err.Error(), "")]++
		return
	}
	l.tally.Pods[reply.Pod]++
	l.tally.ClientIDs[reply.ClientID]++
	l.tally.Sources[reply.Source]++
}

// soFar gives the totals alone; the maps are still being written.
func (l *load) soFar() testapi.Tally {
	l.mu.Lock()
	defer l.mu.Unlock()
	return testapi.Tally{Sent: l.tally.Sent, Failed: l.tally.Failed}
}

func (l *load) wait() testapi.Tally {
	l.workers.Wait()
	l.stop()
	return l.tally
}
