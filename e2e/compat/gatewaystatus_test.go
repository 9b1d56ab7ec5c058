//go:build compat

package compat

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/lab"
)

const (
	crdsPath     = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	routesPath   = "/apis/gateway.networking.k8s.io/v1/namespaces/default/httproutes"
	servicesPath = "/api/v1/namespaces/default/services"
	toWeb        = "backendRefs: [{name: web, port: 80}]"
	// The type and the reason of each condition of a route that is in order.
	healthy = "Accepted=Accepted ResolvedRefs=ResolvedRefs"
)

// routeScene is a real API server with two controllers. The lab's own controller is there for its sidecars alone.
type routeScene struct {
	lab      *harness.Lab
	api      *apiServer
	replicas []*lab.Process
}

func TestRoutesOnARealAPIServer(t *testing.T) {
	t.Parallel()
	l := newLab(t, today)
	s := &routeScene{lab: l, api: startAPIServer(t, l)}
	for i := range 2 {
		replica, err := l.Node.Start(lab.Command{Args: []string{today.binaries.Controller, "--kubeconfig", s.api.kubeconfig, "--namespace=default",
			"--xds-listen=127.0.0.1:0", "--webhook-listen=127.0.0.1:0", fmt.Sprint("--metrics-listen=127.0.0.1:", 16000+i)}})
		harness.Must(t, err)
		s.replicas = append(s.replicas, replica)
	}
	for i := range s.replicas {
		harness.Eventually(t, func() error {
			if !strings.Contains(s.replicas[i].Log(), "serving") {
				return fmt.Errorf("replica %d does not serve without the CRDs", i)
			}
			return nil
		})
	}
	s.createService(t, "web")
	// Each step starts from what the one before it left.
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"the CRDs are noticed", s.installLate},
		{"the status follows the route and its Services", s.followChanges},
		{"check refuses what the API server refuses", s.compareWithCheck},
		{"check names the released sidecars", s.nameOldSidecars},
		{"the other replica takes over", s.failOver},
		{"the CRDs are removed and come back", s.removeAndReinstall},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

func (s *routeScene) must(t *testing.T, method, path, body string) {
	t.Helper()
	_, err := s.api.send(method, path, body)
	harness.Must(t, err)
}

func (s *routeScene) createService(t *testing.T, name string) {
	s.must(t, http.MethodPost, servicesPath, "{apiVersion: v1, kind: Service, metadata: {name: "+name+"}, spec: {ports: [{port: 80}]}}")
}

// installCRD returns once the API server serves a resource.
func (s *routeScene) installCRD(t *testing.T, resource string) {
	list := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/gateway-api")
	list.Dir = today.dir
	dir, err := list.Output()
	harness.Must(t, err)
	crd, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(dir)), "config/crd/experimental/gateway.networking.k8s.io_"+resource+".yaml"))
	harness.Must(t, err)
	s.must(t, http.MethodPost, crdsPath, string(crd))
	harness.Eventually(t, func() error {
		_, err := s.api.get("/apis/gateway.networking.k8s.io/v1/" + resource)
		return err
	})
}

// awaitStatus waits until our entry in the status of the route web has these conditions, for its present generation.
func (s *routeScene) awaitStatus(t *testing.T, want string) (route gatewayv1.HTTPRoute) {
	t.Helper()
	harness.Eventually(t, func() error {
		body, err := s.api.get(routesPath + "/web")
		harness.Must(t, err)
		route = gatewayv1.HTTPRoute{}
		harness.Must(t, json.Unmarshal(body, &route))
		var got []string
		for _, entry := range route.Status.Parents {
			for _, condition := range entry.Conditions {
				if entry.ControllerName == "outrigger.dev/controller" {
					got = append(got, condition.Type+"="+condition.Reason)
					if condition.ObservedGeneration != route.Generation {
						return fmt.Errorf("generation %d has %+v", route.Generation, condition)
					}
				}
			}
		}
		if strings.Join(got, " ") != want {
			return fmt.Errorf("want %q: %+v", want, route.Status)
		}
		return nil
	})
	return route
}

func (s *routeScene) setRules(t *testing.T, rules string) {
	s.must(t, http.MethodPatch, routesPath+"/web", "{spec: {rules: ["+rules+"]}}")
}

func (s *routeScene) metric(t *testing.T, replica int, name string) string {
	body, err := s.lab.Node.Fetch(harness.Context(t), fmt.Sprintf("http://127.0.0.1:%d/metrics", 16000+replica))
	harness.Must(t, err)
	_, rest, _ := strings.Cut(string(body), "\noutrigger_controller_"+name+" ")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

// awaitMetric waits until the replicas have these values, in either order, and returns the one that has the last.
func (s *routeScene) awaitMetric(t *testing.T, name string, want ...string) (replica int) {
	t.Helper()
	harness.Eventually(t, func() error {
		got := []string{s.metric(t, 0, name), s.metric(t, 1, name)}
		replica = slices.Index(got, want[1])
		if replica < 0 || got[1-replica] != want[0] {
			return fmt.Errorf("%s is %v, want %v", name, got, want)
		}
		return nil
	})
	return replica
}

func (s *routeScene) installLate(t *testing.T) {
	s.installCRD(t, "httproutes")
	s.installCRD(t, "grpcroutes")
	s.must(t, http.MethodPost, routesPath, httpRoute("web", toWeb))
	s.awaitStatus(t, healthy)
	s.awaitMetric(t, `objects{kind="HTTPRoute"}`, "1", "1")
}

func (s *routeScene) followChanges(t *testing.T) {
	ours, err := json.Marshal(s.awaitStatus(t, healthy).Status.Parents[0])
	harness.Must(t, err)
	s.must(t, http.MethodPatch, routesPath+"/web/status", `{status: {parents: [{controllerName: example.com/edge, parentRef: {name: edge},
		conditions: [{type: Accepted, status: "True", reason: Theirs, message: "", lastTransitionTime: "2026-01-01T00:00:00Z"}]}, `+string(ours)+"]}}")
	theirs := s.awaitStatus(t, healthy).Status.Parents[0]
	// Neither that nor these change what the status should say.
	s.must(t, http.MethodPatch, routesPath+"/web", "{metadata: {labels: {team: a}}}")
	s.createService(t, "bystander")

	s.setRules(t, "{backendRefs: [{name: canary, port: 80}]}, {sessionPersistence: {sessionName: a}, "+toWeb+"}")
	s.awaitStatus(t, "Accepted=Accepted ResolvedRefs=BackendNotFound PartiallyInvalid=UnsupportedValue")
	s.createService(t, "canary")
	s.awaitStatus(t, healthy+" PartiallyInvalid=UnsupportedValue")
	s.setRules(t, "{"+toWeb+"}")
	s.awaitStatus(t, healthy)
	s.awaitMetric(t, "route_status_writes_total", "0", "4")

	grpcRoutes := strings.Replace(routesPath, "httproutes", "grpcroutes", 1)
	s.must(t, http.MethodPost, grpcRoutes, strings.Replace(httpRoute("rival", toWeb), "HTTPRoute", "GRPCRoute", 1))
	s.awaitStatus(t, "Accepted=Conflicted ResolvedRefs=ResolvedRefs")
	s.awaitMetric(t, "route_status_writes_total", "0", "6")
	s.must(t, http.MethodDelete, grpcRoutes+"/rival", "")
	s.awaitStatus(t, healthy)

	s.must(t, http.MethodPatch, routesPath+"/web", "{spec: {parentRefs: [{name: edge}]}}")
	if got := s.awaitStatus(t, "").Status.Parents; fmt.Sprint(got[0].Conditions) != fmt.Sprint(theirs.Conditions) || len(got) != 1 {
		t.Errorf("the other controller's entry was %+v, and there are now %+v", theirs, got)
	}
	s.must(t, http.MethodPatch, routesPath+"/web", `{spec: {parentRefs: [{group: "", kind: Service, name: web}]}}`)
	s.awaitStatus(t, healthy)
}

func (s *routeScene) check(t *testing.T, args ...string) (output string, passed bool) {
	// What it printed is in the error if it fails.
	output, err := s.lab.Node.Run(harness.Context(t), lab.Command{Args: append([]string{today.binaries.Outrigger, "check"}, args...)})
	return fmt.Sprint(output, err), err == nil
}

func (s *routeScene) compareWithCheck(t *testing.T) {
	const prefix = "{type: ReplacePrefixMatch, replacePrefixMatch: /b}"
	refused := 0
	for _, rule := range []string{
		"matches: [{path: {value: /a%20b/}, method: PATCH, queryParams: [{name: a, value: b c}]}]",
		"matches: [{path: {value: /a//b}}]",
		"matches: [{path: {value: /a/.}}]",
		"matches: [{path: {value: /a.b/.c}}]",
		"matches: [{path: {value: a}}]",
		"matches: [{method: get}]",
		"matches: [{headers: [{name: ':path', value: /}]}]",
		"match: []",
		"name: First",
		"timeouts: {request: 1h30m, backendRequest: 500ms}",
		"timeouts: {request: 0s, backendRequest: 1s}",
		"timeouts: {request: 1s, backendRequest: 2s}",
		"timeouts: {request: 0.5s}",
		"retry: {codes: [400, 599], attempts: 2, backoff: 1s}",
		"retry: {codes: [399]}",
		"filters: [{type: URLRewrite, urlRewrite: {path: " + prefix + "}}]",
		"filters: [{type: URLRewrite, urlRewrite: {path: " + prefix + "}}], matches: [{}, {}]",
		"filters: [{type: URLRewrite, urlRewrite: {}}, {type: URLRewrite, urlRewrite: {}}]",
		"filters: [{type: RequestRedirect, requestRedirect: {}}]",
		"filters: [{type: RequestMirror, requestMirror: {backendRef: {name: web, port: 80}, percent: 101}}]",
		"filters: [{type: RequestMirror, requestMirror: {backendRef: {name: web}}}]",
		"filters: [{type: RequestMirror, requestMirror: {backendRef: {name: web, port: 80}, fraction: {numerator: 1}}}]",
	} {
		route, file := httpRoute("trial", rule+", "+toWeb), filepath.Join(s.lab.Dir, "trial.yaml")
		harness.Must(t, lab.WriteFile(file, []byte(route)))
		_, err := s.api.send(http.MethodPost, routesPath+"?dryRun=All&fieldValidation=Strict", route)
		if output, passed := s.check(t, file); passed != (err == nil) {
			t.Errorf("%s\nthe API server said %v\ncheck said %s", rule, err, output)
		}
		if err != nil {
			refused++
		}
	}
	if refused != 15 {
		t.Errorf("the API server refused %d", refused)
	}
}

// nameOldSidecars lists real sidecars in the API server, which reaches them as it would in a cluster.
func (s *routeScene) nameOldSidecars(t *testing.T) {
	const pods = "/api/v1/namespaces/default/pods"
	s.must(t, http.MethodPost, "/api/v1/namespaces/default/serviceaccounts", "{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}")
	for _, pod := range s.lab.PodsOf(released.pod("released-0"), released.pod("released-1"), today.pod("today-0")) {
		image, _, _ := strings.Cut(pod.Name, "-")
		s.must(t, http.MethodPost, pods, "{apiVersion: v1, kind: Pod, metadata: {name: "+pod.Name+"}, spec: {containers: [{name: app, image: app}]}}")
		s.must(t, http.MethodPatch, pods+"/"+pod.Name+"/status", fmt.Sprintf(`{status: {phase: Running, podIP: %s, podIPs: [{ip: %[1]s}],
			initContainerStatuses: [{name: outrigger-proxy, image: sidecar, imageID: %s, ready: true, restartCount: 0, state: {running: {}}}]}}`, pod.IPs[0], image))
	}
	if output, _ := s.check(t, "--kubeconfig", s.api.kubeconfig); strings.Contains(output, "HTTPRoute") {
		t.Errorf("for a route that every sidecar follows:\n%s", output)
	}
	s.setRules(t, "{filters: [{type: URLRewrite, urlRewrite: {hostname: a}}], backendRefs: [{name: web, port: 81}]}")
	output, _ := s.check(t, "--kubeconfig", s.api.kubeconfig)
	for _, want := range []string{
		"error: HTTPRoute default/web: some sidecars are too old for its rewrite",
		": restart default/released-0, default/released-1\n",
		s.awaitStatus(t, "Accepted=Accepted ResolvedRefs=BackendNotFound").Status.Parents[1].Conditions[1].Message,
	} {
		if !strings.Contains(output, want) {
			t.Errorf("no %q in:\n%s", want, output)
		}
	}
}

func (s *routeScene) failOver(t *testing.T) {
	leader := s.awaitMetric(t, "route_status_writes_total", "0", "10")
	harness.Must(t, s.replicas[leader].Signal(syscall.SIGTERM))
	harness.Must(t, s.replicas[leader].Wait(harness.Context(t)))
	s.setRules(t, "{"+toWeb+"}")
	s.awaitStatus(t, healthy)
}

func (s *routeScene) removeAndReinstall(t *testing.T) {
	survivor := slices.IndexFunc(s.replicas, func(p *lab.Process) bool { return !p.Exited() })
	s.must(t, http.MethodDelete, crdsPath+"/httproutes.gateway.networking.k8s.io", "")
	harness.Eventually(t, func() error {
		if _, err := s.api.get(crdsPath + "/httproutes.gateway.networking.k8s.io"); err == nil {
			return fmt.Errorf("the CRD is still there")
		}
		if got := strings.Count(s.replicas[survivor].Log(), "the cluster has no httproutes"); got != 2 {
			return fmt.Errorf("the controller has missed the CRD %d times", got)
		}
		return nil
	})
	for _, name := range []string{`objects{kind="HTTPRoute"}`, "watches_failing"} {
		if got := s.metric(t, survivor, name); got != "0" {
			t.Errorf("%s is %s", name, got)
		}
	}
	s.installCRD(t, "httproutes")
	s.must(t, http.MethodPost, routesPath, httpRoute("web", toWeb))
	s.awaitStatus(t, healthy)
}
