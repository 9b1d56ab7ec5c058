package informer

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/controller/model"
	"github.com/outrigger-mesh/outrigger/internal/controller/model/modeltest"
	"github.com/outrigger-mesh/outrigger/internal/controller/routestatus"
	"github.com/outrigger-mesh/outrigger/internal/kube"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const deadline = time.Minute

// scriptedAPI stands in for an API server that has no ServiceCIDRs, in order to fail on cue. The cluster tests
// cover a real one. Each watch relays its resource's channel, and an empty line there ends it.
type scriptedAPI struct {
	lines  map[string]chan string
	events chan corev1.Event
	// lists holds the resources that are listed in one piece, as by a server that cannot stream a list.
	lists map[string]string
}

func (s scriptedAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	if r.Method == http.MethodPost {
		var event corev1.Event
		json.NewDecoder(r.Body).Decode(&event)
		s.events <- event
		fmt.Fprint(w, "{}")
		return
	}
	lines := s.lines[path.Base(r.URL.Path)]
	if lines == nil {
		http.NotFound(w, r)
		return
	}
	if r.URL.Query().Get("limit") == "1" {
		fmt.Fprint(w, "{}")
		return
	}
	if list := s.lists[path.Base(r.URL.Path)]; list != "" {
		switch query := r.URL.Query(); {
		case query.Has("sendInitialEvents"):
			http.Error(w, "lists cannot be streamed", http.StatusUnprocessableEntity)
			return
		case !query.Has("watch"):
			fmt.Fprint(w, list)
			return
		}
	}
	for {
		w.(http.Flusher).Flush()
		select {
		case line := <-lines:
			if line == "" {
				return
			}
			fmt.Fprintln(w, line)
		case <-r.Context().Done():
			return
		}
	}
}

func (s scriptedAPI) send(kind model.Kind, change, rest string) {
	for _, w := range watched {
		if w.kind == kind {
			s.lines[w.resource] <- fmt.Sprintf(`{"type": %q, "object": {"apiVersion": %q, "kind": %q, %s}}`, change, w.version, kind, rest)
		}
	}
}

func (s scriptedAPI) endList(kinds ...model.Kind) {
	for _, kind := range kinds {
		s.send(kind, "BOOKMARK", `"metadata": {"resourceVersion": "1", "annotations": {"k8s.io/initial-events-end": "true"}}`)
	}
}

// start serves the required resources, and the custom ones that are named.
func start(t *testing.T, installed ...string) (api scriptedAPI, m *model.Model, source *Source, synced chan struct{}) {
	return startWithLists(t, nil, installed...)
}

func startWithLists(t *testing.T, lists map[string]string, installed ...string) (api scriptedAPI, m *model.Model, source *Source, synced chan struct{}) {
	api = scriptedAPI{map[string]chan string{}, make(chan corev1.Event, 16), lists}
	for _, w := range watched {
		if w.presence == required || slices.Contains(installed, w.resource) {
			api.lines[w.resource] = make(chan string, 16)
		}
	}
	server := httptest.NewServer(api)
	cluster, err := kube.New(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	m, synced = modeltest.Cluster(t), make(chan struct{})
	if source, err = New(cluster, m, routestatus.New(cluster, m, nil, zap.NewNop()), nil, zap.NewNop()); err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- source.Run(ctx, func() { close(synced) }) }()
	t.Cleanup(func() { stop(); <-done; server.Close() })
	return api, m, source, synced
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(deadline):
		t.Fatal("nothing came")
	}
	return value
}

func awaitKind(t *testing.T, m *model.Model, address string, want mesh.Kind) {
	t.Helper()
	for {
		var got mesh.Kind
		m.Read(func(v *model.View) { got = v.Destination(netip.MustParseAddrPort(address)).Kind })
		if got == want {
			return
		}
		receive(t, m.Changed())
	}
}

func service(n int, annotations string) string {
	return fmt.Sprintf(`"metadata": {"namespace": "shop", "name": "s%d", "uid": "u%[1]d", "resourceVersion": "1", "annotations": {%s}},
		"spec": {"clusterIP": "10.96.0.%[1]d", "ports": [{"port": 80}]}`, n, annotations)
}

func TestSyncWaitsForEveryKindThatTheClusterHas(t *testing.T) {
	api, m, source, synced := start(t)
	api.send(model.KindService, "ADDED", service(1, ""))
	api.endList(model.KindService, model.KindEndpointSlice, model.KindNode, model.KindNamespace)
	awaitKind(t, m, "10.96.0.1:80", mesh.Service)
	select {
	case <-synced:
		t.Fatal("synced without pods")
	default:
	}
	if err := source.Pending(); err == nil || !strings.Contains(err.Error(), "pods") {
		t.Errorf("pending: %v", err)
	}
	api.endList(model.KindPod)
	receive(t, synced)
	if err := source.Pending(); err != nil {
		t.Error(err)
	}
}

func TestSyncWaitsForRoutesIfTheClusterHasThem(t *testing.T) {
	api, m, source, synced := start(t, "httproutes")
	api.send(model.KindService, "ADDED", service(1, ""))
	api.endList(model.KindService, model.KindEndpointSlice, model.KindNode, model.KindNamespace, model.KindPod)
	awaitKind(t, m, "10.96.0.1:80", mesh.Service)
	if err := source.Pending(); err == nil || !strings.Contains(err.Error(), "httproutes") {
		t.Errorf("pending: %v", err)
	}
	api.send(model.KindHTTPRoute, "ADDED", `"metadata": {"namespace": "shop", "name": "r", "resourceVersion": "1"}`)
	api.endList(model.KindHTTPRoute)
	receive(t, synced)
	if got := m.Count()[model.KindHTTPRoute]; got != 1 {
		t.Errorf("synced with %d routes", got)
	}
}

func TestARouteThatDoesNotDecodeHoldsUpNoOther(t *testing.T) {
	const tooLarge = `{"type": "CORS", "cors": {"maxAge": 3000000000}}`
	route := func(name, filters string) string {
		return fmt.Sprintf(`"metadata": {"namespace": "shop", "name": %q, "resourceVersion": "1"},
			"spec": {"parentRefs": [{"group": "", "kind": "Service", "name": "s1"}], "rules": [{"filters": [%s]}]}`, name, filters)
	}
	list := fmt.Sprintf(`{"apiVersion": %q, "kind": "HTTPRouteList", "metadata": {"resourceVersion": "1"}, "items": [{%s}, {%s}]}`,
		kube.GatewayVersion, route("bad", tooLarge), route("good", ""))
	for name, lists := range map[string]map[string]string{"streamed": nil, "listed": {"httproutes": list}} {
		t.Run(name, func(t *testing.T) {
			api, m, _, synced := startWithLists(t, lists, "httproutes")
			awaitGoverning := func(want string) {
				t.Helper()
				for {
					var names []string
					m.Read(func(v *model.View) {
						for _, route := range v.Governing("shop", model.Pool{Namespace: "shop", Service: "s1", Port: 80}) {
							names = append(names, route.Name.Name)
						}
					})
					if slices.Equal(names, []string{want}) {
						return
					}
					receive(t, m.Changed())
				}
			}
			api.send(model.KindService, "ADDED", service(1, ""))
			api.endList(model.KindService, model.KindEndpointSlice, model.KindNode, model.KindNamespace, model.KindPod)
			if lists == nil {
				api.send(model.KindHTTPRoute, "ADDED", route("bad", tooLarge))
				api.send(model.KindHTTPRoute, "ADDED", route("good", ""))
				api.endList(model.KindHTTPRoute)
			}
			receive(t, synced)
			awaitGoverning("good")
			api.send(model.KindHTTPRoute, "MODIFIED", route("good", tooLarge))
			api.send(model.KindHTTPRoute, "MODIFIED", route("bad", ""))
			awaitGoverning("bad")
		})
	}
}

func TestWhatWasDeletedWhileTheWatchWasDownIsRemoved(t *testing.T) {
	api, m, _, _ := start(t)
	api.send(model.KindService, "ADDED", service(1, ""))
	api.endList(model.KindService)
	api.send(model.KindService, "ADDED", service(2, ""))
	awaitKind(t, m, "10.96.0.2:80", mesh.Service)

	api.lines["services"] <- `{"type": "ERROR", "object": {"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "Expired", "code": 410}}`
	api.lines["services"] <- ""
	api.send(model.KindService, "ADDED", service(2, ""))
	api.endList(model.KindService)
	awaitKind(t, m, "10.96.0.1:80", mesh.Unowned)
	awaitKind(t, m, "10.96.0.2:80", mesh.Service)
	api.send(model.KindService, "DELETED", service(2, ""))
	awaitKind(t, m, "10.96.0.2:80", mesh.Unowned)
}

func TestAnAPIServerThatIsAwayIsReported(t *testing.T) {
	gone := httptest.NewServer(nil)
	gone.Close()
	cluster, err := kube.New(&rest.Config{Host: gone.URL})
	if err != nil {
		t.Fatal(err)
	}
	registry := prometheus.NewRegistry()
	core, logs := observer.New(zap.WarnLevel)
	ctx, stop := context.WithTimeout(t.Context(), deadline)
	defer stop()
	m := modeltest.Cluster(t)
	source, err := New(cluster, m, routestatus.New(cluster, m, nil, zap.NewNop()), registry, zap.New(core, zap.Hooks(func(zapcore.Entry) error { stop(); return nil })))
	if err != nil {
		t.Fatal(err)
	}
	if err := source.Run(ctx, func() { t.Error("synced with nothing") }); err != nil {
		t.Fatal(err)
	}
	families, err := registry.Gather()
	if err != nil || families[0].GetMetric()[0].GetGauge().GetValue() == 0 || logs.FilterMessageSnippet("cannot watch").Len() == 0 {
		t.Errorf("metrics %v, %v; logged %v", families, err, logs.All())
	}
}

func TestAnInvalidAnnotationRaisesOneEvent(t *testing.T) {
	api, _, _, _ := start(t)
	const invalid = `"outrigger.dev/balancer": "round-robbin"`
	api.send(model.KindService, "ADDED", service(1, invalid))
	api.endList(model.KindService)
	api.send(model.KindService, "MODIFIED", service(1, invalid+`, "outrigger.dev/window": "4"`))
	api.send(model.KindService, "ADDED", service(2, invalid))
	for _, name := range []string{"s1", "s2"} {
		event := receive(t, api.events)
		if about := event.InvolvedObject; about.Name != name || about.Kind != "Service" || event.Namespace != "shop" ||
			event.Type != corev1.EventTypeWarning || !strings.Contains(event.Message, "round-robin") {
			t.Errorf("for %s: %+v", name, event)
		}
	}
}
