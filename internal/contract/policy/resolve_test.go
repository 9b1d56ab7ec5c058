package policy

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/outrigger-mesh/outrigger/lb"
)

// layer makes a Layer from alternating names and values.
func layer(source Source, pairs ...string) Layer {
	l := Layer{Source: source, Annotations: Annotations{}}
	for i := 0; i < len(pairs); i += 2 {
		l.Annotations[Prefix+pairs[i]] = pairs[i+1]
	}
	return l
}

func TestCallDefaults(t *testing.T) {
	got, _ := ResolveCall()
	want := Call{
		Balancing: lb.Config{
			Window: 12, HandBack: true, HashLoadFactor: 1.25, SlowStart: 30 * time.Second,
			EjectAfter: 5, PanicThreshold: 0.5, RetryBudget: 0.2,
		},
		Retries: 2, TrafficShare: 1,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestStrongestValidLayerWins(t *testing.T) {
	got, settings := ResolveCall(
		layer(FromNamespace, "window", "3", "timeout", "1s", "retries", "7"),
		layer(FromXDS, "zone", "prefer"),
		layer(FromService, "window", "4", "timeout", "2s"),
		layer(FromPod, "window", "5", "timeout", "3"))
	if got.Balancing.Window != 5 || got.Timeout != 2*time.Second || got.Retries != 7 || !got.Balancing.PreferZone {
		t.Errorf("got %+v", got)
	}
	want := Setting{Name: "timeout", Value: "2s", Source: FromService, Problems: []string{
		`pod: outrigger.dev/timeout: invalid value "3": a duration needs a unit, as in "3s" or "3ms"`,
	}}
	if diff := cmp.Diff(want, *settingNamed(settings, "timeout")); diff != "" {
		t.Error(diff)
	}
}

func TestReceivingFailsClosed(t *testing.T) {
	open := layer(FromNamespace, "mtls", "permissive", "plaintext-ports", "80")
	if r, _ := ResolveReceiving(open); r.Strict || !r.Allows("any", "one") || !r.PlaintextPorts.Contains(80) {
		t.Errorf("the namespace alone gives %+v", r)
	}
	if r, _ := ResolveReceiving(open, layer(FromPod, "mtls", "strcit")); !r.Strict {
		t.Error("a bad mtls is not strict")
	}
	if r, _ := ResolveReceiving(open, layer(FromPod, "plaintext-ports", "http")); r.PlaintextPorts != nil {
		t.Errorf("bad plaintext-ports give %v", r.PlaintextPorts)
	}
	for _, bad := range []string{"", "shop", "shop/web, ops", "off", "*/web"} {
		r, _ := ResolveReceiving(layer(FromNamespace, "allow-from", "shop/web"), layer(FromPod, "allow-from", bad))
		if !r.Strict || r.Allows("shop", "web") {
			t.Errorf("allow-from %q lets a caller in", bad)
		}
	}
}

func TestAllowFromImpliesStrictAndMatchesWholeNames(t *testing.T) {
	r, settings := ResolveReceiving(layer(FromNamespace, "allow-from", " Shop/Web ,\nops/*,\n"), layer(FromPod, "mtls", "permissive"))
	if mtls := settingNamed(settings, "mtls"); !r.Strict || mtls.Value != "strict" || mtls.Source != FromNamespace {
		t.Errorf("strict is %v, shown as %+v", r.Strict, mtls)
	}
	for caller, want := range map[string]bool{"shop/web": true, "ops/cron": true, "shop/web2": false, "shop/*": false, "opsx/web": false, "/": false} {
		namespace, account, _ := strings.Cut(caller, "/")
		if got := r.Allows(namespace, account); got != want {
			t.Errorf("Allows(%s) = %v", caller, got)
		}
	}
}

func TestRequestAboveLimit(t *testing.T) {
	if f, err := ResolveFixed(layer(FromPod, "proxy-memory", "1Gi")); err != nil || f.MemoryLimit != 1<<30 {
		t.Errorf("the default limit did not give way: %v, %v", f.MemoryLimit, err)
	}
	if f, err := ResolveFixed(layer(FromNamespace, "proxy-cpu", "1"), layer(FromPod, "proxy-cpu-limit", "200m")); err != nil || f.CPU != 200 {
		t.Errorf("the namespace's request did not give way: %v, %v", f.CPU, err)
	}
	_, err := ResolveFixed(layer(FromPod, "proxy-cpu", "1", "proxy-cpu-limit", "200m"))
	if err == nil || !strings.Contains(err.Error(), "proxy-cpu (1) is above proxy-cpu-limit (200m)") {
		t.Errorf("got %v", err)
	}
}

func TestBadFixedValueIsAnError(t *testing.T) {
	_, err := ResolveFixed(layer(FromNamespace, "skip-outbound-ports", "mysql"))
	if err == nil || !strings.HasPrefix(err.Error(), "namespace: outrigger.dev/skip-outbound-ports") {
		t.Errorf("got %v", err)
	}
}
