package xdsclient

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/testkit/xdstest"
	"github.com/outrigger-mesh/outrigger/xdsclient/internal/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	web      = "10.96.0.7:80"
	backendA = "10.1.0.1:8080"
	backendB = "10.1.0.2:8080"
)

// running is a client with the latest of everything that it has published.
type running struct {
	*Client
	t *testing.T

	mu           sync.Mutex
	self         *mesh.Self
	connected    bool
	destinations map[netip.AddrPort][]*mesh.Destination
}

func (r *running) SetSelf(self *mesh.Self) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.self = self
}

func (r *running) SetConnected(connected bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.connected = connected
}

func (r *running) SetDestination(d *mesh.Destination) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.destinations[d.Address] = append(r.destinations[d.Address], d)
}

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "bootstrap.json")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func start(t *testing.T, bootstrap string) *running {
	t.Helper()
	return startWith(t, Options{Bootstrap: writeFile(t, bootstrap), Pod: "shop/caller", Version: "1.2.3"}, probeAfter)
}

func startWith(t *testing.T, options Options, probeAfter time.Duration) *running {
	t.Helper()
	client, err := newClient(options, probeAfter)
	if err != nil {
		t.Fatal(err)
	}
	r := &running{Client: client, t: t, destinations: map[netip.AddrPort][]*mesh.Destination{}}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- client.Run(ctx, r) }()
	t.Cleanup(func() {
		cancel()
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	return r
}

func listen(t *testing.T, address string) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	return listener
}

// outage is a port that hangs up on every caller until it is given to a server. The port is never released,
// so no other test can take it.
type outage struct {
	net.Listener
	over chan struct{}
}

func (o outage) Accept() (net.Conn, error) {
	for {
		conn, err := o.Listener.Accept()
		select {
		case <-o.over:
			return conn, err
		default:
		}
		if err != nil {
			return nil, err
		}
		_ = conn.Close()
	}
}

// serveLater returns a server that cannot be reached until end is called.
func serveLater(t *testing.T) (server *xdstest.Server, end func()) {
	t.Helper()
	o := outage{listen(t, "127.0.0.1:0"), make(chan struct{})}
	return xdstest.Serve(t, o), func() { close(o.over) }
}

func serve(t *testing.T) *xdstest.Server {
	t.Helper()
	return xdstest.Serve(t, listen(t, "127.0.0.1:0"))
}

// largeMesh returns enough listeners that the client never fetches more than it watches, however slow the server.
func largeMesh() (listeners []proto.Message) {
	for i := range store.MaxEagerListeners {
		listeners = append(listeners, xdstest.Listener(fmt.Sprint("filler-", i), fmt.Sprint("10.97.0.1:", i+1), "filler"))
	}
	return listeners
}

func (r *running) eventually(what string, holds func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("never: %s; published %q, status %+v", what, r.history(web), r.Status())
		}
	}
}

func (r *running) published(address string) []*mesh.Destination {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.destinations[netip.MustParseAddrPort(address)])
}

// history describes where each version of a destination sent a plain request.
func (r *running) history(address string) []string {
	var history []string
	for _, d := range r.published(address) {
		history = append(history, backendsOf(d))
	}
	return history
}

func backendsOf(d *mesh.Destination) string {
	route := d.Select(&message.Head{Version: message.HTTP11, Method: "GET", Target: "/"})
	switch {
	case d.Kind == mesh.Unowned:
		return "unowned"
	case route == nil:
		return "no route"
	}
	var backends []string
	for _, target := range route.Targets {
		for _, endpoint := range target.Cluster.Endpoints {
			backends = append(backends, endpoint.Address.String())
		}
	}
	return strings.Join(backends, " ")
}

func (r *running) watch(address string) { r.Watch(netip.MustParseAddrPort(address)) }

func (r *running) await(address, backends string) *mesh.Destination {
	r.t.Helper()
	var latest *mesh.Destination
	r.eventually(fmt.Sprintf("%s goes to %q", address, backends), func() bool {
		all := r.published(address)
		if len(all) != 0 {
			latest = all[len(all)-1]
		}
		return latest != nil && backendsOf(latest) == backends
	})
	return latest
}

func (r *running) wantHistory(address string, want ...string) {
	r.t.Helper()
	if got := r.history(address); !slices.Equal(got, want) {
		r.t.Errorf("%s went to %q, want %q", address, got, want)
	}
}
