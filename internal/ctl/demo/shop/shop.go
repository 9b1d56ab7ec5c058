// Package shop runs a small shop with a few faults in a lab, for the dashboard to show.
package shop

import (
	"context"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/ctl/meshmap"
	"github.com/outrigger-mesh/outrigger/internal/lab"
	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
)

// Namespace holds all of the shop.
const Namespace = "shop"

// Faults says what is wrong with the shop on purpose.
const Faults = `Three things are wrong on purpose: fraud-0 fails a third of its calls, catalog-2 is slow,
and legacy-billing has no sidecar, though orders takes only mutual TLS.`

const (
	appPort     = 8080
	failedShare = 1.0 / 3
	slowDelay   = 150 * time.Millisecond
	callTimeout = 5 * time.Second
)

// A workload serves, or if it has a period, makes its calls that often.
type workload struct {
	name        string
	replicas    int
	calls       []string
	work        time.Duration
	period      time.Duration
	unmeshed    bool
	annotations map[string]string
}

// workloads has each after those that it calls.
var workloads = []workload{
	{name: "fraud", replicas: 1, work: 4 * time.Millisecond},
	{name: "ledger", replicas: 1, work: 2 * time.Millisecond},
	{name: "pricing", replicas: 2, work: time.Millisecond},
	{name: "orders", replicas: 1, calls: []string{"ledger"}, annotations: map[string]string{"mtls": "strict"}},
	{name: "payments", replicas: 1, calls: []string{"fraud", "ledger"}},
	{name: "cart", replicas: 2, calls: []string{"pricing"}},
	{name: "catalog", replicas: 3, calls: []string{"pricing"}, work: 3 * time.Millisecond},
	{name: "checkout", replicas: 1, calls: []string{"cart", "payments", "orders"}},
	{name: "storefront", replicas: 2, calls: []string{"catalog", "cart", "checkout"}, period: 150 * time.Millisecond},
	{name: "legacy-billing", replicas: 1, calls: []string{"orders"}, period: time.Second, unmeshed: true},
}

// Shop is the running shop. It is a source of pods for a map.
type Shop struct {
	lab     *lab.Lab
	pods    map[string]*lab.Pod
	urls    map[string]string
	apps    []*testapp.App
	stop    chan struct{}
	callers sync.WaitGroup
}

// Start returns a Shop, which must be closed. The process must be isolated and prepared; see package lab.
func Start(ctx context.Context, binaries lab.Binaries) (*Shop, error) {
	l, err := lab.New(lab.Options{Binaries: binaries})
	if err != nil {
		return nil, err
	}
	s := &Shop{lab: l, pods: map[string]*lab.Pod{}, urls: map[string]string{}, stop: make(chan struct{})}
	if err := s.start(ctx); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Shop) start(ctx context.Context) error {
	if err := s.lab.StartController(ctx); err != nil {
		return err
	}
	for _, w := range workloads {
		if err := s.add(ctx, w); err != nil {
			return err
		}
	}
	return nil
}

func (s *Shop) add(ctx context.Context, w workload) error {
	spec := lab.PodSpec{Name: w.name, Namespace: Namespace, Account: w.name, Unmeshed: w.unmeshed, Annotations: w.annotations}
	pods, err := s.lab.AddPods(ctx, lab.Replicas(w.replicas, spec)...)
	if err != nil {
		return err
	}
	var urls []string
	for _, name := range w.calls {
		urls = append(urls, s.urls[name])
	}
	for _, pod := range pods {
		s.pods[Namespace+"/"+pod.Name] = pod
		client := &http.Client{Transport: &http.Transport{DialContext: pod.DialContext}, Timeout: callTimeout}
		if w.period > 0 {
			for _, url := range urls {
				s.callers.Go(func() { s.keepCalling(client, url, w.period) })
			}
		} else if err := s.serve(pod, w.work, client, urls); err != nil {
			return err
		}
	}
	if w.period > 0 {
		return nil
	}
	ports := []lab.Port{{Name: "http", Port: 80, Target: appPort}}
	service, err := s.lab.AddService(ctx, lab.ServiceSpec{Name: w.name, Namespace: Namespace, Ports: ports}, pods...)
	if err != nil {
		return err
	}
	s.urls[w.name] = "http://" + service.Addr() + "/" + w.name
	return nil
}

func (s *Shop) serve(pod *lab.Pod, work time.Duration, client *http.Client, urls []string) error {
	listener, err := pod.Listen(pod.Addr(appPort))
	if err != nil {
		return err
	}
	app := testapp.New(pod.Name)
	s.apps = append(s.apps, app)
	app.SetDelay(work)
	if pod.Name == "catalog-2" {
		app.SetDelay(slowDelay)
	}
	answer := app.AfterCalling(client, urls...)
	app.StartHTTP(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if pod.Name == "fraud-0" && rand.Float64() < failedShare {
			http.Error(w, "the model did not load", http.StatusInternalServerError)
			return
		}
		answer(w, r)
	}))
	return nil
}

func (s *Shop) keepCalling(client *http.Client, url string, period time.Duration) {
	for {
		select {
		case <-s.stop:
			return
		case <-time.After(period):
			_, _ = testapp.Get(context.Background(), client, url) // The sidecars count the failures.
		}
	}
}

// Close ends the shop and its lab.
func (s *Shop) Close() {
	close(s.stop)
	s.callers.Wait()
	for _, app := range s.apps {
		app.Close()
	}
	s.lab.Close()
}

// Pods lists the shop's pods.
func (s *Shop) Pods(context.Context) (pods []meshmap.Pod, _ error) {
	for name, pod := range s.pods {
		pods = append(pods, meshmap.Pod{Name: name, Workload: Namespace + "/" + pod.Workload, Addresses: pod.IPs, Meshed: !pod.Unmeshed})
	}
	return pods, nil
}

// Dial connects to the admin port of one of Pods.
func (s *Shop) Dial(ctx context.Context, pod string) (net.Conn, error) {
	return s.pods[pod].DialContext(ctx, "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(api.Port)))
}
