package inspect

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/testkit/kubetest"
)

// namedSidecar says its pod's name on every route. Its tap has one record, and stays open.
func namedSidecar(t *testing.T, name string) kubetest.Dial {
	return kubetest.Serving(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/status":
			json.NewEncoder(w).Encode(api.Status{Pod: api.Pod{Name: "I am " + name}})
		case "/explain":
			json.NewEncoder(w).Encode(api.Explanation{Verdict: "I am " + name})
		case "/tap":
			json.NewEncoder(w).Encode(api.Record{Destination: "I am " + name})
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		}
	}))
}

func clusterWithWorkloads(t *testing.T) string {
	cluster := kubetest.New(t)
	add := func(namespace, workload, name string) *corev1.Pod {
		pod := kubetest.Pod(namespace, workload, name, "10.0.0.1")
		cluster.AddPod(pod, namedSidecar(t, name))
		return pod
	}
	add("shop", "web", "web-a").Status.Conditions = nil
	add("shop", "web", "web-b")
	add("shop", "web", "web-done").Status.Phase = corev1.PodSucceeded
	add("shop", "web", "web-plain").Annotations = nil
	add("shop", "db", "db-0")
	add("shop", "legacy", "legacy-0").Annotations = nil
	add("jobs", "report", "report")
	for path, selector := range map[string]string{
		"/apis/apps/v1/namespaces/shop/deployments/web":    `{"matchLabels": {"app": "web"}}`,
		"/apis/apps/v1/namespaces/shop/deployments/legacy": `{"matchLabels": {"app": "legacy"}}`,
		"/apis/apps/v1/namespaces/shop/deployments/idle":   `{"matchLabels": {"app": "idle"}}`,
		"/apis/apps/v1/namespaces/shop/statefulsets/db":    `{"matchExpressions": [{"key": "app", "operator": "In", "values": ["db"]}]}`,
		"/api/v1/namespaces/shop/services/front":           `{"app": "web"}`,
		"/api/v1/namespaces/shop/services/external":        `null`,
	} {
		cluster.AddObject(path, fmt.Sprintf(`{"spec": {"selector": %s}}`, selector))
	}
	cluster.AddObject("/apis/apps/v1/namespaces/shop/deployments", `{"items": [{"metadata": {"name": "web"}}]}`)
	return " --kubeconfig " + cluster.Kubeconfig
}

func TestWorkloadsAndSelectorsAreReadAsKubectlReadsThem(t *testing.T) {
	cluster := clusterWithWorkloads(t)
	for line, want := range map[string]string{
		"status shop/web-a":                             "web-a",
		"status -n shop po/web-a":                       "web-a",
		"status -n shop deploy/web":                     "web-b",
		"status -n shop Deployment/web":                 "web-b",
		"status -n shop deployments.apps/web":           "web-b",
		"status -n shop deployments.v1.apps/web":        "web-b",
		"status shop/deploy/web":                        "web-b",
		"status -n shop deploy/web --all-pods":          "web-a web-b",
		"status -n shop sts/db":                         "db-0",
		"status -n shop statefulsets/db":                "db-0",
		"status -n shop services/front":                 "web-b",
		"status -n shop -l app=web":                     "web-a web-b",
		"status jobs/report":                            "report",
		"top -n shop svc/front":                         "web-b",
		"top -n shop --selector app!=web":               "db-0",
		"top -n shop -l app -o json":                    "db-0 web-a web-b",
		"explain -n shop deploy/web db:80":              "web-b",
		"explain -n shop -l app=web db:80":              "web-a web-b",
		"tap -n shop deploy/web --limit 2":              "web-a web-b",
		"tap -n shop -l app=db --limit 1 -o json":       "db-0",
		"tap shop/svc/front --all-pods=false --limit 1": "web-b",
	} {
		output, status := outrigger(t, line+cluster)
		var asked []string
		for _, match := range regexp.MustCompile(`I am ([\w-]+)`).FindAllStringSubmatch(output, -1) {
			asked = append(asked, match[1])
		}
		slices.Sort(asked)
		if status != 0 || strings.Join(asked, " ") != want {
			t.Errorf("%s: status %d, want the pods %s:\n%s", line, status, want, output)
		}
	}
}

func TestOutputAndMistakesNameThePodsAndObjects(t *testing.T) {
	cluster := clusterWithWorkloads(t)
	for line, want := range map[string]string{
		"status shop/deploy/web":                   "Found 2 pods, using web-b.",
		"tap shop/deploy/web --limit 2":            "  shop/web-a  out",
		"tap shop/deploy/web --limit 2 -o json":    `{"pod":"shop/web-a","time"`,
		"explain -n shop -l app=web db:80 -o json": `{"pod":"shop/web-b","now"`,
		"status -n shop deploy/absent":             "there is no deployment absent in namespace shop",
		"status -n shop web":                       "for a workload, write deploy/web",
		"status -n shop deploy/idle":               "deployment shop/idle has no running pod",
		"status -n shop deploy/legacy":             "has no pod with a sidecar",
		"status -n shop svc/external":              "service shop/external has no selector",
		"status -n shop cronjob/report":            `"cronjob" is none of deploy`,
		"status shop/ingress/web":                  `"ingress" is no kind that has pods`,
		"status -n ops shop/web-a":                 "outside --namespace ops",
		"status cart:80":                           "is not POD, NAMESPACE/POD or KIND/NAME",
		"status deploy/":                           "is not POD, NAMESPACE/POD or KIND/NAME",
		"status -l app=(":                          `-l "app=("`,
		"status -n shop -l app=none":               "the selector app=none in namespace shop has no running pod",
		"status web -l app=web":                    "give a pod or -l, not both",
		"status -l app=web --admin localhost":      "[admin selector]",
	} {
		if output, _ := outrigger(t, line+cluster); !strings.Contains(output, want) {
			t.Errorf("%s: no %q in:\n%s", line, want, output)
		}
	}
	if output, _ := outrigger(t, "__complete status -n shop"+cluster+" deploy/"); !strings.HasPrefix(output, "deploy/web\n:4") {
		t.Errorf("completion offers %q", output)
	}
}
