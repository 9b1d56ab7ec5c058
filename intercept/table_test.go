package intercept

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var errCutShort = errors.New("cut short")

// A model is a simulated nat table, which stops taking changes after a number of them.
// The end-to-end tests use the real one, at a few of these steps.
type model struct {
	chains      map[string][]string
	changesLeft int
	afterChange func()
}

func newModel() *model {
	return &model{chains: map[string][]string{
		"PREROUTING": nil, "OUTPUT": nil, "POSTROUTING": nil, callersChain: nil, closedChain: nil, signalsChain: nil, downChain: nil,
	}, changesLeft: -1, afterChange: func() {}}
}

func (m *model) change(apply func()) error {
	if m.changesLeft == 0 {
		return errCutShort
	}
	m.changesLeft--
	apply()
	m.afterChange()
	return nil
}

func (m *model) ListChains(string) ([]string, error) { return slices.Sorted(maps.Keys(m.chains)), nil }

func (m *model) List(_, chain string) (lines []string, _ error) {
	for _, r := range m.chains[chain] {
		lines = append(lines, "-A "+chain+" "+r)
	}
	return lines, nil
}

func (m *model) NewChain(_, chain string) error { return m.change(func() { m.chains[chain] = nil }) }

func (m *model) Append(table, chain string, r ...string) error {
	return m.Insert(table, chain, len(m.chains[chain])+1, r...)
}

func (m *model) Insert(_, chain string, position int, r ...string) error {
	return m.change(func() { m.chains[chain] = slices.Insert(m.chains[chain], position-1, strings.Join(r, " ")) })
}

func (m *model) Delete(_, chain string, r ...string) error {
	i := slices.Index(m.chains[chain], strings.Join(r, " "))
	return m.change(func() { m.chains[chain] = slices.Delete(m.chains[chain], i, i+1) })
}

func (m *model) ClearAndDeleteChain(_, chain string) error {
	return errors.Join(m.change(func() { m.chains[chain] = nil }), m.change(func() { delete(m.chains, chain) }))
}

func (m *model) RenameChain(_, from, to string) error {
	return m.change(func() {
		m.chains[to] = m.chains[from]
		delete(m.chains, from)
		for _, h := range hooks {
			if i := slices.Index(m.chains[h.builtin], "-p tcp -j "+from); i >= 0 {
				m.chains[h.builtin][i] = "-p tcp -j " + to
			}
		}
	})
}

// captures reports whether the hook jumps to a chain that is complete.
func (m *model) captures(h hook, config Config) bool {
	return slices.ContainsFunc(m.chains[h.builtin], func(r string) bool {
		return len(m.chains[strings.TrimPrefix(r, "-p tcp -j ")]) == len(ruleset{config, IPv4, slices.Collect(maps.Keys(m.chains))}.rules(h))
	})
}

func TestInstallCanBeCutShortAtAnyTwoSteps(t *testing.T) {
	config := Config{ProxyUIDs: []uint32{DefaultProxyUID}, SkipInboundPorts: []PortRange{{25, 25}}, Transparent: true}
	want := newModel()
	if err := install(want, config, IPv4); err != nil {
		t.Fatal(err)
	}
	const moreThanAnyRun = 45
	for first := range moreThanAnyRun {
		for second := range moreThanAnyRun {
			m, captured := newModel(), map[hook]bool{}
			m.afterChange = func() {
				for _, h := range hooks {
					if captured[h] && !m.captures(h, config) {
						t.Fatalf("cut at %d and %d, %s stops capturing: %v", first, second, h.builtin, m.chains)
					}
					captured[h] = m.captures(h, config)
				}
			}
			for _, m.changesLeft = range []int{first, second, -1} {
				if err := install(m, config, IPv4); err != nil && !errors.Is(err, errCutShort) {
					t.Fatal(err)
				}
			}
			if diff := cmp.Diff(want.chains, m.chains); diff != "" {
				t.Fatalf("cut at %d and %d (-want +got):\n%s", first, second, diff)
			}
		}
	}
}

func TestAConfigThatCannotWorkIsRefused(t *testing.T) {
	for want, config := range map[string]Config{
		"neither a UID nor a mark": {},
		"90-80":                    {ProxyMark: 1, SkipOutboundPorts: []PortRange{{90, 80}}},
		"0-0":                      {ProxyMark: 1, SkipInboundPorts: []PortRange{{}}},
		"::ffff:10.0.0.0/104":      {ProxyMark: 1, SkipOutboundCIDRs: []netip.Prefix{netip.MustParsePrefix("::ffff:10.0.0.0/104")}},
	} {
		if _, err := InstallCommands(config, IPv4); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %s", err, want)
		}
	}
}
