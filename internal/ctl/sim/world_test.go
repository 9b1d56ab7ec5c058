package sim

import (
	"context"
	"errors"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func small() Fleet {
	fleet := Reference()
	fleet.Callers, fleet.Backends, fleet.Warmup, fleet.Duration = 10, 30, time.Second, 2*time.Second
	return fleet
}

// Random choice makes each backend an M/M/1 queue, whose latency is exponential with mean S/(1-ρ).
func TestRandomChoiceAgreesWithQueueingTheory(t *testing.T) {
	fleet := small()
	fleet.Load, fleet.Duration = 0.5, 200*time.Second
	result := run(t, fleet, named(t, "random"), 1)
	for _, quantile := range []float64{0.5, 0.9, 0.99} {
		want := float64(fleet.RoundTrip) - math.Log(1-quantile)*float64(40*time.Millisecond)
		if got := result.Latency(quantile); math.Abs(float64(got)/want-1) > 0.03 {
			t.Errorf("quantile %v is %v, want %v", quantile, got, time.Duration(want))
		}
	}
}

func TestEveryRuleIsRepeatableAndGetsRoundDeadBackends(t *testing.T) {
	fleet := small()
	fleet.Dead, fleet.Slow = 3, 3
	rules := append(Baselines(window), outrigger(t), outrigger(t, "balancer", "hash"), outrigger(t, "balancer", "weighted"))
	rows, err := Compare(t.Context(), fleet, rules, 1, 2)
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range rows {
		first := &row.Results[0]
		if !reflect.DeepEqual(first, run(t, fleet, row.Rule, 1)) || reflect.DeepEqual(first, &row.Results[1]) {
			t.Errorf("%s: results do not follow the seed", row.Rule.Name)
		}
		if first.Failed > 0 || first.Requests != rows[0].Results[0].Requests {
			t.Errorf("%s: %v of %d requests failed", row.Rule.Name, first.Failed, first.Requests)
		}
	}
}

func TestEveryBaselineBeatsRandomChoice(t *testing.T) {
	fleet := small()
	fleet.Callers, fleet.Warmup, fleet.Duration = 4, 10*time.Second, 10*time.Second
	rules := Baselines(window)
	random := run(t, fleet, rules[0], 1).Latency(0.99)
	for _, rule := range rules[1:] {
		if got := run(t, fleet, rule, 1).Latency(0.99); got > random*3/4 {
			t.Errorf("%s has a p99 of %v, and random choice %v", rule.Name, got, random)
		}
	}
}

func TestEveryRuleCopesWithTheSmallestFleets(t *testing.T) {
	for _, dead := range []int{0, 1} {
		for backends := 1; backends <= 3; backends++ {
			fleet := small()
			fleet.Callers, fleet.Backends, fleet.Dead, fleet.Duration = 1, backends, dead, 5*time.Second
			for _, rule := range append(Baselines(1), outrigger(t)) {
				if failed := run(t, fleet, rule, 1).Failed; dead == 0 && failed > 0 || dead == backends && failed < 1 {
					t.Errorf("%s: with %d of %d dead, %v failed", rule.Name, dead, backends, failed)
				}
			}
		}
	}
}

func TestBaselineSubsetsCoverEvenly(t *testing.T) {
	list := pods(1, 200)
	for name, subset := range map[string]subsetter{"finagle": finagleAperture(window), "rocksteadier": rocksteadier(window)} {
		cover := make([]float64, len(list))
		for _, caller := range places(1, 400) {
			for _, s := range subset(caller, list) {
				cover[s.backend] += s.weight
			}
		}
		if slices.Min(cover) != 40 || slices.Max(cover) != 40 {
			t.Errorf("%s gives backends from %v to %v callers, want 40", name, slices.Min(cover), slices.Max(cover))
		}
	}
}

func TestImpossibleFleetIsRefusedWithTheCause(t *testing.T) {
	for want, change := range map[string]func(*Fleet){
		"at least 1":         func(f *Fleet) { f.Backends = 0 },
		"scale both down":    func(f *Fleet) { f.Callers = math.MaxInt },
		"load must be":       func(f *Fleet) { f.Load = math.NaN() },
		"above zero":         func(f *Fleet) { f.ServiceTime = 0 },
		"negative":           func(f *Fleet) { f.RoundTrip = -1 },
		"from 0 to 200":      func(f *Fleet) { f.Slow, f.Dead = 150, 51 },
		"busy caller":        func(f *Fleet) { f.BusyCaller = 0 },
		"shorten":            func(f *Fleet) { f.ServiceTime = time.Microsecond },
		"under 100 measured": func(f *Fleet) { f.Duration = time.Millisecond },
	} {
		fleet := Reference()
		change(&fleet)
		if _, err := Run(t.Context(), fleet, outrigger(t), 1); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestRunEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Run(ctx, Reference(), outrigger(t), 1); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
