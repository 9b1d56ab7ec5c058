package sim

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
)

// `make regret` runs a thousand others.
func TestDefaultPolicyIsNeverWorseThanRandom(t *testing.T) {
	t.Parallel()
	call, _ := policy.ResolveCall()
	regrets, err := SearchRegret(t.Context(), Outrigger("outrigger", call), 1, 100)
	if err != nil {
		t.Fatal(err)
	}
	for _, r := range regrets {
		if r.OutOfBounds() {
			t.Errorf("scenario %d (%s): goodput loss %+v, p99 rise %+v", r.Number, &r.Scenario, r.GoodputLoss, r.TailRise)
		}
	}
}

// lopsided is random choice that sends the second backend's requests to the first.
type lopsided struct{ randomChooser }

func (c lopsided) choose(r *request) (int, bool) {
	backend, _ := c.randomChooser.choose(r)
	if backend == c.world.listed[1] {
		backend = c.world.listed[0]
	}
	return backend, true
}

func TestSearchFindsABadRuleAndClearsRandomChoice(t *testing.T) {
	t.Parallel()
	search := func(choose func(randomChooser) chooser) bool {
		rule := Rule{install: func(w *world) newChooser {
			return func(_ int, random *rand.Rand) chooser {
				// A sequence of its own keeps the rule from making the very same draws as its peer.
				return choose(randomChooser{w, rand.New(rand.NewPCG(random.Uint64(), 1))})
			}
		}}
		regrets, err := SearchRegret(t.Context(), rule, 1, 3)
		if err != nil {
			t.Fatal(err)
		}
		return slices.ContainsFunc(regrets, func(r Regret) bool { return r.OutOfBounds() })
	}
	if !search(func(c randomChooser) chooser { return lopsided{c} }) {
		t.Error("a rule that doubles one backend's load was within bounds")
	}
	if search(func(c randomChooser) chooser { return c }) {
		t.Error("random choice was found to be worse than itself")
	}
}

func TestDrawnScenariosAreValidAndHaveEveryTrouble(t *testing.T) {
	var all strings.Builder
	for number := range uint64(100) {
		s := DrawScenario(1 + number)
		if err := s.Validate(); err != nil {
			t.Errorf("%s: %v", &s, err)
		}
		all.WriteString(s.String())
	}
	for _, want := range []string{
		" 2 backends (", " 50 backends (", "1 callers", "100 callers", "mixed costs", "bad requests", "idle streams", "long polls",
		"load for 500ms", "150% load", "timeout:", "give up", "times as slow", "fail for", "hang for", "refuse connections", "rollout", "cold",
	} {
		if !strings.Contains(all.String(), want) {
			t.Errorf("no scenario has %q", want)
		}
	}
}

// In each of these the guards keep requests from one of two busy backends, and the other cannot carry them all.
func TestGuardsDoNotSwampTheOtherOfTwoBackends(t *testing.T) {
	call, _ := policy.ResolveCall()
	t.Parallel()
	for name, number := range map[string]uint64{
		"chance timeouts":          100772,
		"errors, with long queues": 100792,
		"errors, with long polls":  100492,
		"refused connections":      100567,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, err := measureRegret(t.Context(), DrawScenario(number), Outrigger("outrigger", call), number)
			if err != nil {
				t.Fatal(err)
			}
			if r.OutOfBounds() {
				t.Errorf("%s: goodput loss %+v, p99 rise %+v", &r.Scenario, r.GoodputLoss, r.TailRise)
			}
		})
	}
}
