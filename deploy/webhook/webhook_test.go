package webhook

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/outrigger-mesh/outrigger/internal/kube"
	"github.com/outrigger-mesh/outrigger/internal/kube/inject"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var namespaces = map[string]string{
	"meshed":      `{"labels":{"outrigger.dev/inject":"enabled"}}`,
	"kube-system": `{"labels":{"outrigger.dev/inject":"enabled"}}`,
	"ours":        `{"labels":{"outrigger.dev/inject":"enabled"}}`,
	"plain":       `{}`,
	"tuned":       `{"labels":{"outrigger.dev/inject":"enabled"},"annotations":{"outrigger.dev/skip-outbound-ports":"5432"}}`,
	"mistuned":    `{"labels":{"outrigger.dev/inject":"enabled"},"annotations":{"outrigger.dev/proxy-cpu":"lots"}}`,
	"baseline":    `{"labels":{"outrigger.dev/inject":"enabled","pod-security.kubernetes.io/enforce":"baseline"}}`,
}

// newHandler reads from a stand-in for the API server, which fails the test if it is asked to change anything.
func newHandler(t *testing.T, release string) http.Handler {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch metadata, known := namespaces[strings.TrimPrefix(r.URL.Path, "/api/v1/namespaces/")]; {
		case r.Method != http.MethodGet:
			t.Errorf("admission had a side effect: %s %s", r.Method, r.URL)
		case r.URL.Path == "/version":
			fmt.Fprintf(w, `{"gitVersion":%q}`, release)
		case known:
			fmt.Fprintf(w, `{"apiVersion":"v1","kind":"Namespace","metadata":%s}`, metadata)
		default:
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(api.Close)
	client, err := kube.New(&rest.Config{Host: api.URL})
	must(t, err)
	h := &handler{
		log: zap.NewNop(), config: inject.DefaultConfig(), ownNamespace: "ours", cluster: &liveCluster{client: client},
		lookupHost: func(context.Context, string) ([]string, error) { return []string{"fd00::10"}, nil },
	}
	return h.routes()
}

// admission is one request, in YAML, and a text that its verdict must have.
type admission struct{ name, namespace, kind, old, object, want string }

func (a admission) review(t *testing.T) []byte {
	request := &admissionv1.AdmissionRequest{UID: "u-1", Namespace: a.namespace, Operation: admissionv1.Create}
	request.Kind.Kind, request.Kind.Group, _ = strings.Cut(a.kind, ".")
	var err error
	request.Object.Raw, err = yaml.YAMLToJSON([]byte(a.object))
	must(t, err)
	if a.old != "" {
		request.Operation = admissionv1.Update
		request.OldObject.Raw, err = yaml.YAMLToJSON([]byte(a.old))
		must(t, err)
	}
	text, err := json.Marshal(admissionv1.AdmissionReview{TypeMeta: metav1.TypeMeta{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview"}, Request: request})
	must(t, err)
	return text
}

// check compares the verdict with a.want, which is "allowed", or "refused", "warned" or "patched" and then a part of the details.
func (a admission) check(t *testing.T, reply *http.Response) {
	t.Helper()
	defer reply.Body.Close()
	var review admissionv1.AdmissionReview
	must(t, json.NewDecoder(reply.Body).Decode(&review))
	response := review.Response
	if review.APIVersion != "admission.k8s.io/v1" || review.Kind != "AdmissionReview" || response.UID != "u-1" || (response.Patch == nil) != (response.PatchType == nil) {
		t.Errorf("%s: the API server would not accept %+v", a.name, review)
	}
	got, details := "allowed", ""
	switch {
	case !response.Allowed:
		got, details = "refused", response.Result.Message
	case response.Patch != nil:
		got, details = "patched", string(response.Patch)
	case response.Warnings != nil:
		got, details = "warned", strings.Join(response.Warnings, "; ")
	}
	if want, part, _ := strings.Cut(a.want, " "); got != want || !strings.Contains(details, part) {
		t.Errorf("%s: %s %s; want %s", a.name, got, details, a.want)
	}
}

func post(h http.Handler, path string, body []byte) *http.Response {
	recorder := httptest.NewRecorder()
	h.ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, path, bytes.NewReader(body)))
	return recorder.Result()
}

func pod(metadata, spec string) string {
	return "{metadata: {" + metadata + "}, spec: {containers: [{name: app}], " + spec + "}}"
}

func TestInjection(t *testing.T) {
	h := newHandler(t, "v1.29.0-eks-1")
	for _, a := range []admission{
		{"namespace opts in", "meshed", "Pod", "", pod("", ""), "patched outrigger-proxy"},
		{"pod opts in", "plain", "Pod", "", pod("labels: {outrigger.dev/inject: enabled}", ""), "patched outrigger-proxy"},
		{"pod opts out", "meshed", "Pod", "", pod("labels: {outrigger.dev/inject: disabled}", ""), "allowed"},
		{"nobody opts in", "plain", "Pod", "", pod("", ""), "allowed"},
		{"kube-system", "kube-system", "Pod", "", pod("", ""), "allowed"},
		{"our own namespace", "ours", "Pod", "", pod("", ""), "allowed"},
		{"update", "meshed", "Pod", pod("", ""), pod("", ""), "allowed"},
		{"another kind", "meshed", "Deployment.apps", "", "{spec: {template: " + pod("", "") + "}}", "allowed"},
		{"namespace's settings", "tuned", "Pod", "", pod("", ""), "patched --skip-outbound-ports=5432"},
		{"no cluster DNS", "meshed", "Pod", "", pod("", "dnsPolicy: Default"), `patched "[fd00::10]:15012"`},
		{"hostNetwork", "baseline", "Pod", "", pod("", "hostNetwork: true"), "warned hostNetwork"},
		{"static pod", "meshed", "Pod", "", pod("annotations: {kubernetes.io/config.mirror: 1f}", ""), "warned is static"},
		{"misspelt opt-out", "meshed", "Pod", "", pod("labels: {outrigger.dev/inject: disable}", ""), `refused did you mean "disabled"?`},
		{"misspelt key", "meshed", "Pod", "", pod("annotations: {outrigger.dev/mtsl: strict}", ""), "refused did you mean outrigger.dev/mtls?"},
		{"namespace's bad setting", "mistuned", "Pod", "", pod("", ""), "refused namespace: outrigger.dev/proxy-cpu"},
		{"Pod Security", "baseline", "Pod", "", pod("", ""), `refused level "baseline", which forbids the NET_ADMIN`},
		{"unreadable namespace", "gone", "Pod", "", pod("", ""), "refused could not read namespace gone"},
		{"unreadable pod", "meshed", "Pod", "", "{spec: 1}", "refused could not read the Pod"},
	} {
		a.check(t, post(h, "/inject", a.review(t)))
	}
}

func TestOldClusterIsNamed(t *testing.T) {
	a := admission{"1.28", "meshed", "Pod", "", pod("", ""), "refused came with Kubernetes 1.29, and this is v1.28.9+k3s1"}
	a.check(t, post(newHandler(t, "v1.28.9+k3s1"), "/inject", a.review(t)))
}

func TestValidation(t *testing.T) {
	annotated := func(annotations string) string { return "{metadata: {annotations: {" + annotations + "}}}" }
	injected := func(annotations, spec string) string {
		return pod("annotations: {"+annotations+"}", "initContainers: [{name: outrigger-proxy, restartPolicy: Always, securityContext: {runAsUser: 1500}}], "+spec)
	}
	const bad, status = `outrigger.dev/timeout: "30"`, "outrigger.dev/status: injected, "
	h := newHandler(t, "v1.34.0")
	for _, a := range []admission{
		{"good Service", "", "Service", "", annotated("outrigger.dev/timeout: 30s"), "allowed"},
		{"headless Service", "", "Service", "", "{metadata: {annotations: {outrigger.dev/balancer: hash}}, spec: {clusterIP: None}}", "warned balancer has no effect on a headless"},
		{"alias", "", "Service", "", "{metadata: {annotations: {outrigger.dev/timeout: 1s}}, spec: {type: ExternalName}}", "warned timeout has no effect"},
		{"bad Service", "", "Service", "", annotated(bad), `refused as in "30s"`},
		{"someone else's Service kind", "", "Service.serving.knative.dev", "", annotated("outrigger.dev/mtls: strict"), "allowed"},
		{"every mistake at once", "", "Namespace", "", annotated(bad + ", outrigger.dev/windo: x"), `refused "30ms"; unknown annotation`},
		{"request above limit", "", "Namespace", "", annotated(`outrigger.dev/proxy-cpu: "2", outrigger.dev/proxy-cpu-limit: "1"`), "refused is above"},
		{"bad value left alone", "", "Service", annotated(bad), annotated(bad + ", other: x"), "warned timeout"},
		{"bad value made another", "", "Service", annotated(bad), annotated(`outrigger.dev/timeout: "31"`), "refused timeout"},
		{"bad value mended", "", "Service", annotated(bad), annotated(""), "allowed"},
		{"inject as an annotation", "", "Namespace", "", annotated("outrigger.dev/inject: enabled"), "refused is a label"},
		{"Pod Security", "", "Namespace", "", "{metadata: " + namespaces["baseline"] + "}", "warned NET_ADMIN"},
		{"template", "", "CronJob.batch", "", "{spec: {jobTemplate: {spec: {template: " + annotated(bad) + "}}}}", "refused timeout"},
		{"outside the template", "", "Deployment.apps", "", "{metadata: {annotations: {outrigger.dev/mtls: strict}}, spec: {template: {}}}", "warned spec.template.metadata.annotations"},
		{"on the job template", "", "CronJob.batch", "", "{spec: {jobTemplate: {metadata: {annotations: {outrigger.dev/mtls: strict}}, spec: {template: {}}}}}", "warned no effect on the jobTemplate"},
		{"live setting on a running pod", "", "Pod", injected(status, ""), injected(status+"outrigger.dev/mtls: strict", ""), "allowed"},
		{"fixed setting on a running pod", "", "Pod", injected(status, ""), injected(status+`outrigger.dev/skip-inbound-ports: "80"`, ""), "refused was fixed when"},
		{"status removed", "", "Pod", injected(status, ""), injected("", ""), "refused was fixed when"},
		{"status with no sidecar", "", "Pod", "", pod("annotations: {"+status+"}", ""), "warned has no outrigger-proxy"},
		{"label on a running pod", "", "Pod", pod("", ""), pod("labels: {outrigger.dev/inject: enabled}", ""), "warned only when a pod is created"},
		{"native sidecars turned off", "", "Pod", "", pod("", "initContainers: [{name: outrigger-proxy}]"), "refused lost its restartPolicy"},
		{"debugger", "", "Pod", injected(status, ""), injected(status, "ephemeralContainers: [{name: debug}]"), "allowed"},
		{"debugger with the sidecar's UID", "", "Pod", injected(status, ""), injected(status, "ephemeralContainers: [{name: debug, securityContext: {runAsUser: 1500}}]"), `refused "debug" runs as UID 1500`},
	} {
		a.check(t, post(h, "/validate", a.review(t)))
	}
}

func TestWhatIsNoReviewIsABadRequest(t *testing.T) {
	h := newHandler(t, "v1.34.0")
	for _, body := range []string{"", "{", `{"apiVersion":"admission.k8s.io/v1"}`, `{"apiVersion":"admission.k8s.io/v1beta1","request":{}}`} {
		if reply := post(h, "/inject", []byte(body)); reply.StatusCode != http.StatusBadRequest {
			t.Errorf("%q got %s", body, reply.Status)
		}
	}
}

func TestServesOverTLSWithNoCluster(t *testing.T) {
	server, err := New(Options{TrustDomain: "shop.example"})
	must(t, err)
	if server.Ready() == nil {
		t.Error("ready with no certificate")
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	done := make(chan error, 1)
	go func() { done <- server.Serve(ctx, listener) }()
	for server.Ready() != nil && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}

	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
	a := admission{"any pod", "any", "Pod", "", pod("", ""), "patched shop.example"}
	reply, err := client.Post("https://"+listener.Addr().String()+"/inject", "application/json", bytes.NewReader(a.review(t)))
	must(t, err)
	a.check(t, reply)
	stop()
	must(t, <-done)
}
