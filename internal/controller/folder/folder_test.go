package folder

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/outrigger-mesh/outrigger/internal/controller/model"
	"github.com/outrigger-mesh/outrigger/internal/controller/model/modeltest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// service is at 10.96.0.n:80.
func service(name string, n int) string {
	return fmt.Sprintf("kind: Service\nmetadata:\n  name: %s\nspec:\n  clusterIP: 10.96.0.%d\n  ports:\n  - port: 80\n    targetPort: 8080\n    name: http\n", name, n)
}

type fixture struct {
	t      *testing.T
	dir    string
	model  *model.Model
	source *Source
	logs   *observer.ObservedLogs
	now    time.Time
}

func newFixture(t *testing.T) *fixture {
	core, logs := observer.New(zap.WarnLevel)
	f := &fixture{t: t, dir: filepath.Join(t.TempDir(), "mesh"), model: modeltest.FromManifests(t), logs: logs, now: time.Now()}
	f.must(os.Mkdir(f.dir, 0o755))
	var err error
	f.source, err = New(Options{Dir: f.dir, Model: f.model, Published: func() {}, Metrics: prometheus.NewRegistry(), Log: zap.New(core)})
	f.must(err)
	return f
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) path(name string) string { return filepath.Join(f.dir, name) }

func (f *fixture) write(name, content string) {
	f.t.Helper()
	f.must(os.MkdirAll(filepath.Dir(f.path(name)), 0o755))
	f.must(os.WriteFile(f.path(name), []byte(content), 0o644))
}

// served names the Services at the first few addresses.
func (f *fixture) served() string {
	var names []string
	f.model.Read(func(v *model.View) {
		for n := range byte(4) {
			if pool := v.Destination(netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 96, 0, n}), 80)).Pool; pool.Service != "" {
				names = append(names, pool.Service)
			}
		}
	})
	return strings.Join(names, " ")
}

// scanAfter reads the folder at a time that is later by wait.
func (f *fixture) scanAfter(wait time.Duration, want string) {
	f.t.Helper()
	f.now = f.now.Add(wait)
	f.source.scan(f.now, func(string) {})
	if got := f.served(); got != want {
		f.t.Fatalf("serving %q, want %q; logged %v", got, want, f.logs.All())
	}
}

func (f *fixture) expectOneReport(want string) {
	f.t.Helper()
	if logs := f.logs.TakeAll(); len(logs) != 1 || !strings.Contains(fmt.Sprint(logs[0].Message, logs[0].ContextMap()), want) {
		f.t.Fatalf("logged %v, want one line with %q", logs, want)
	}
}

func TestABrokenFileIsReportedOnceAndItsLastGoodStateStays(t *testing.T) {
	good := service("web", 1)
	for want, content := range map[string]string{
		"web.yaml:3: the line is indented with a tab":                           strings.Replace(good, "  name: web", "\tname: web", 1),
		`web.yaml:5: Service web: spec.clusterIP: "10.96.`:                      strings.Replace(good, "10.96.0.1", "10.96.0.256", 1),
		"web.yaml:7: Service web: spec.ports.0.port":                            strings.Replace(good, "port: 80", "port: 70000", 1),
		"web.yaml:4: Service web: spec.ports":                                   good[:strings.Index(good, "  ports")],
		"metadata.name: the object has no name":                                 "kind: Service\nmetadata:\n",
		"web.yaml:8: the file is cut off":                                       good[:strings.Index(good, "8080")+2],
		`web.yaml:1: there is no kind "service"; write Service`:                 strings.Replace(good, "Service", "service", 1),
		`web.yaml:10: Service web: spec.sessionAffinity: "ClientIp" is none`:    good + "  sessionAffinity: ClientIp\n",
		"web.yaml:8: Service web: spec.ports.0.targetPort":                      strings.Replace(good, "8080", "n/a", 1),
		"web.yaml:11: v1 has no kind EndpointSlice":                             good + "---\n{apiVersion: v1, kind: EndpointSlice, metadata: {name: web}}",
		`web.yaml:11: Pod p: status.phase: "running" is none`:                   good + "---\n{kind: Pod, metadata: {name: p}, status: {phase: running}}",
		`EndpointSlice web: ports.0.protocol: "HTTP" is none`:                   good + "---\n{kind: EndpointSlice, metadata: {name: web}, ports: [{port: 80, protocol: HTTP}]}",
		`Pod p: spec.containers.0.ports.0.protocol`:                             good + "---\n{kind: Pod, metadata: {name: p}, spec: {containers: [{ports: [{name: a, containerPort: 80, protocol: HTTP}]}]}}",
		`web.yaml:12: HTTPRoute web: spec.rules.0.timeouts.request: "5" is not`: good + "---\n" + modeltest.Route("timeouts: {request: 5}"),
		`web.yaml:12: an item of rules has no field "timeout"`:                  good + "---\n" + modeltest.Route("timeout: 5s"),
		`web.yaml:11: there is no kind "HttpRoute"; write HTTPRoute`:            good + "---\nkind: HttpRoute",
		"web.yaml:1: the file is empty":                                         "",
	} {
		f := newFixture(t)
		f.write("web.yaml", good)
		f.scanAfter(0, "web")
		f.write("web.yaml", content)
		f.write("other.yaml", service("other", 2))
		f.scanAfter(0, "web other")
		f.scanAfter(emptyFor/2, "web other")
		f.expectOneReport(want)
		f.write("web.yaml", service("mended", 1))
		f.scanAfter(0, "mended other")
	}
}

func TestARoutesProblemIsLoggedOnceEachTimeThatItArises(t *testing.T) {
	const problem = "route.yaml:2: HTTPRoute default/web: spec.rules[0].backendRefs[0]: there is no Service default/canary"
	f := newFixture(t)
	f.write("web.yaml", service("web", 1))
	f.write("route.yaml", modeltest.Route("backendRefs: [{name: canary, port: 80}]"))
	f.write("ingress.yaml", "{kind: HTTPRoute, metadata: {name: in}, spec: {parentRefs: [{name: edge}], rules: [{timeouts: {request: 5}}]}}")
	f.scanAfter(0, "web")
	f.write("other.yaml", service("other", 2))
	f.scanAfter(0, "web other")
	f.expectOneReport(problem)
	f.write("other.yaml", service("canary", 2))
	f.scanAfter(0, "web canary")
	f.write("other.yaml", service("other", 2))
	f.scanAfter(0, "web other")
	f.expectOneReport(problem)
}

const strict = "kind: Namespace\nmetadata:\n  name: default\n  annotations: {outrigger.dev/mtls: strict}\n"

func TestAFileThatStaysEmptyLosesItsObjectsUnlessItWasStrict(t *testing.T) {
	f := newFixture(t)
	f.write("a.yaml", service("a", 1))
	f.write("b.yaml", service("b", 2)+"---\n"+strict)
	f.scanAfter(0, "a b")
	f.write("a.yaml", "\n")
	f.write("b.yaml", "")
	f.scanAfter(time.Hour, "a b")
	f.scanAfter(emptyFor-time.Second, "a b")
	f.scanAfter(time.Second, "b")
}

func TestAtTheStartOnlyABrokenFileThatMayBeStrictHoldsTheRestBack(t *testing.T) {
	f := newFixture(t)
	f.write("web.yaml", service("web", 1))
	f.write("values.yaml", "replicas: 3\n")
	inUTF16 := "\xff\xfe" + strings.Join(strings.Split(strict+"[", ""), "\x00") + "\x00"
	for _, broken := range []string{strict + "[", inUTF16} {
		f.write("namespace.yaml", broken)
		f.scanAfter(0, "web")
		if f.source.mayServe() || !strings.Contains(f.source.Pending().Error(), "namespace.yaml:") {
			t.Errorf("pending: %v", f.source.Pending())
		}
	}
	f.write("namespace.yaml", strict)
	f.scanAfter(0, "web")
	if !f.source.mayServe() || f.source.Pending() != nil {
		t.Errorf("still pending: %v", f.source.Pending())
	}
}

func TestAFileThatIsStillOpenForWritingIsNotUsed(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux can tell")
	}
	f := newFixture(t)
	f.write("all.yaml", service("a", 1)+"---\n"+service("b", 2))
	f.scanAfter(0, "a b")
	writer, err := os.Create(f.path("all.yaml"))
	f.must(err)
	_, err = writer.WriteString(service("a", 1))
	f.must(err)
	f.scanAfter(time.Hour, "a b")
	f.expectOneReport("all.yaml:10: the file is still being written")
	f.must(writer.Close())
	f.scanAfter(0, "a")
}

func TestAnEditorsSaveRemovesNothingButADeletionDoes(t *testing.T) {
	f := newFixture(t)
	f.write("a.yaml", service("a", 1))
	f.write("deep/er/b.yml", service("b", 2))
	f.scanAfter(0, "a b")
	f.must(os.Rename(f.path("a.yaml"), f.path("a.yaml~")))
	f.write(".a.yaml.swp", "\x00")
	f.scanAfter(time.Hour, "a b")
	f.write("a.yaml", service("c", 1))
	f.scanAfter(missingFor/2, "c b")
	f.must(os.RemoveAll(f.path("deep")))
	f.scanAfter(0, "c b")
	f.scanAfter(missingFor, "c")
	f.write("a.yaml", "# "+strings.ReplaceAll(service("c", 1), "\n", "\n# "))
	f.scanAfter(0, "")
	if f.logs.Len() != 0 {
		t.Errorf("logged %v", f.logs.All())
	}
}

func TestARewriteOfTheSameSizeAndTimeIsNoticed(t *testing.T) {
	f, stamp := newFixture(t), time.Now()
	for _, name := range []string{"a", "b"} {
		f.write("a.yaml", service(name, 1))
		f.must(os.Chtimes(f.path("a.yaml"), stamp, stamp))
		f.scanAfter(settleFor, name)
	}
}

func TestAFolderThatVanishesKeepsItsLastState(t *testing.T) {
	f := newFixture(t)
	f.write("a.yaml", service("a", 1))
	f.scanAfter(0, "a")
	f.must(os.Remove(f.path("a.yaml")))
	f.scanAfter(0, "a")
	f.scanAfter(time.Hour, "a")
	f.expectOneReport("holds no .yaml")
	f.must(os.Remove(f.dir))
	f.scanAfter(time.Hour, "a")
	f.expectOneReport("no such file")
}

func TestLikelyMistakesAreWarnedOfAndTheObjectIsUsed(t *testing.T) {
	for want, content := range map[string]string{
		"b.yaml:4: Service default/b: unknown annotation o": strings.Replace(service("b", 9), "  name: b\n", "  name: b\n  annotations: {outrigger.dev/windw: 4}\n", 1),
		"b.yaml:4: Service default/b: there is no spec.clu": strings.Replace(service("b", 9), "  clusterIP: 10.96.0.9\n", "", 1),
		"b.yaml:1: Service default/a is also defined at":    service("a", 1),
		"only an endpoint's first address":                  "{kind: EndpointSlice, metadata: {name: a}, endpoints: [{addresses: [10.0.0.1, 10.0.0.2]}]}",
	} {
		f := newFixture(t)
		f.write("a.yaml", service("a", 1))
		f.write("b.yaml", content)
		f.scanAfter(0, "a")
		f.expectOneReport(want)
		if len(f.source.files[f.path("b.yaml")].definitions) != 1 {
			t.Errorf("%s: the object is not used", want)
		}
	}
}

func TestRunFollowsAConfigMapMountAndAReplacedFolder(t *testing.T) {
	f := newFixture(t)
	// As the kubelet does it: a new hidden folder, then one rename of the link that all the files go through.
	project := func(revision, content string) {
		f.write(revision+"/a.yaml", content)
		f.must(os.Symlink(revision, f.path("..data_tmp")))
		f.must(os.Rename(f.path("..data_tmp"), f.path("..data")))
	}
	await := func(want string) {
		t.Helper()
		for f.served() != want {
			select {
			case <-f.model.Changed():
			case <-time.After(time.Minute):
				t.Fatalf("serving %q, want %q", f.served(), want)
			}
		}
	}
	project("..1", service("first", 1))
	f.must(os.Symlink("..data/a.yaml", f.path("a.yaml")))
	f.must(os.Symlink(".", f.path("loop")))

	ctx, stop := context.WithCancel(t.Context())
	synced, done := make(chan struct{}), make(chan error)
	go func() { done <- f.source.Run(ctx, func() { close(synced) }) }()
	defer func() { stop(); f.must(<-done) }()
	<-synced
	if f.served() != "first" {
		t.Fatalf("synced with %q", f.served())
	}
	project("..2", service("second", 1))
	f.must(os.RemoveAll(f.path("..1")))
	await("second")
	if f.logs.Len() != 0 {
		t.Errorf("logged %v", f.logs.All())
	}
	f.must(os.Rename(f.dir, f.dir+".old"))
	f.write("b.yaml", service("third", 2))
	await("third")
}
