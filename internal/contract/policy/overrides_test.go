package policy

import (
	"math"
	"reflect"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestOverridesResolveAsTheirAnnotationsDo(t *testing.T) {
	written := layer(FromXDS, "balancer", "hash", "hash-key", "cookie:Cart", "hash-ring", "envoy", "hash-load-factor", "off",
		"slow-start", "1m30s", "eject-after", "9", "panic-threshold", "7%", "timeout", "off", "retries", "0",
		"retry-on", "429,5xx,gateway-error,reset,unavailable,non-idempotent", "retry-budget", "12.5%", "max-in-flight", "3", "zone", "prefer")
	typed := ParseOverrides(written.Annotations)
	for field, value := range reflect.ValueOf(typed).Fields() {
		if value.IsNil() {
			t.Errorf("%s was not set", field.Name)
		}
	}
	if err := typed.Validate(); err != nil {
		t.Error(err)
	}
	weaker, stronger := layer(FromNamespace, "timeout", "1s", "window", "4"), layer(FromPod, "retries", "5", "eject-after", "many")
	wantCall, wantSettings := ResolveCall(weaker, written, stronger)
	call, settings := ResolveCall(weaker, Layer{Source: FromXDS, Overrides: typed}, stronger)
	if diff := cmp.Diff(wantCall, call) + cmp.Diff(wantSettings, settings); diff != "" {
		t.Error(diff)
	}
}

func TestOverridesOutOfRangeAreNotValid(t *testing.T) {
	for _, bad := range []Overrides{
		{HashLoadFactor: new(0.5)}, {SlowStart: new(-time.Second)}, {Timeout: new(-time.Second)}, {EjectAfter: new(-1)},
		{MaxInFlight: new(-1)}, {Retries: new(101)}, {PanicThreshold: new(1.5)}, {PanicThreshold: new(math.NaN())},
		{RetryBudget: new(-0.1)}, {RetryOn: &RetryOn{Statuses: []int{200}}},
	} {
		if bad.Validate() == nil {
			t.Errorf("%v is valid", bad.Annotations())
		}
	}
}
