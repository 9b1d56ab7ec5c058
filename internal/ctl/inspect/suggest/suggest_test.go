package suggest

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
)

func meshed(account string, calls ...api.Call) api.Caller {
	return api.Caller{Identity: "spiffe://" + account, Account: account, Calls: calls}
}

func call(method, path string) api.Call { return api.Call{Port: 8080, Method: method, Path: path} }

func seenFor(watched time.Duration, callers ...api.Caller) api.Callers {
	now := time.Unix(1e9, 0)
	return api.Callers{Now: now, Since: now.Add(-watched), Callers: callers}
}

func TestTheDocumentAdmitsWhatWasSeenAndNoMore(t *testing.T) {
	got := Document([]Workload{
		{Name: "cart", Labels: map[string]string{"app": "cart"}, Seen: []api.Callers{
			seenFor(time.Hour,
				meshed("shop/web", call("GET", "/carts/*"), call("GET", "/carts/mine"), call("PUT", "/carts/*")),
				api.Caller{Address: netip.MustParseAddr("10.1.2.3"), Calls: []api.Call{call("GET", "/metrics")}}),
			seenFor(time.Minute,
				meshed("shop/web", call("POST", "/checkout")),
				meshed("ops/prom", call("GET", "/metrics")),
				meshed("ops/backup", call("GET", "/"), call("", "")),
				meshed("ops/refused")),
		}},
		{Name: "job\n- from: ['*']"},
	}, func(netip.Addr) string { return "legacy/scraper" })
	const want = `# Sidecars asked: 2. They have watched for at least 1m0s and at most 1h0m0s.
# A rarer call, such as a weekly job's, is missing here. Apply this with enforcement: audit first.
# These call in plaintext, and would break under mtls: strict. The rules admit them by address,
# which a pod loses when it is replaced: mesh them, or widen the range.
#   legacy/scraper (10.1.2.3) calls cart on port 8080

# cart
- pods: app=cart
  from: [ops/backup]
  ports: [8080]
- pods: app=cart
  from: [ops/prom, 10.1.2.3/32]
  ports: [8080]
  methods: [GET]
  paths: [/metrics]
- pods: app=cart
  from: [shop/web]
  ports: [8080]
  methods: [GET, PUT]
  paths: [/carts/*]
- pods: app=cart
  from: [shop/web]
  ports: [8080]
  methods: [POST]
  paths: [/checkout]

# job\n- from: ['*']
# No call to it was seen, so it has no rule and will admit nobody.
`
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	for _, text := range []string{got, Document(nil, nil)} {
		if problems := policy.Validate(policy.OnNamespace, policy.Annotations{policy.Prefix + "allow": text}); problems != nil {
			t.Error(problems)
		}
	}
}

func podWith(name, labels string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{}}}
	for _, label := range strings.Fields(labels) {
		key, value, _ := strings.Cut(label, "=")
		pod.Labels[key] = value
	}
	return pod
}

func TestASelectorHasOnlyTheLabelsThatTellAWorkloadApart(t *testing.T) {
	own := []*corev1.Pod{podWith("a", "app=shop tier=web version=1 pod-template-hash=x"), podWith("b", "app=shop tier=web version=2 pod-template-hash=x")}
	for other, want := range map[string]string{
		"app=mail tier=web":           `{pods: app=shop} []`,
		"app=shop tier=db":            `{pods: "app=shop,tier=web"} []`,
		"app=shop tier=web version=3": `{pods: app=shop} [other]`,
	} {
		labels, also := Selector(own, []*corev1.Pod{podWith("other", other)})
		if got := (&policy.Match{Pods: labels}).String() + " [" + strings.Join(also, " ") + "]"; got != want {
			t.Errorf("beside %s: got %s, want %s", other, got, want)
		}
	}
}
