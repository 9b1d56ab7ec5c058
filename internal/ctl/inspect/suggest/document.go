package suggest

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/process/printable"
)

// Workload is what the sidecars of one workload have seen.
type Workload struct {
	Name string
	// Labels select its pods. AlsoSelected names other workloads that have them too.
	Labels       map[string]string
	AlsoSelected []string
	// Seen has an entry for each pod that answered.
	Seen []api.Callers
	// Notes are for the reader to act on.
	Notes []string
}

// Document returns the rules as a value for the annotation allow. All else that it has to say is in comments.
// callerAt names the workload that has an address, or returns "".
func Document(workloads []Workload, callerAt func(netip.Addr) string) string {
	var d document
	d.watched(workloads)
	d.plaintext(workloads, callerAt)
	rules := 0
	for _, w := range workloads {
		rules += d.workload(w)
	}
	if rules == 0 {
		d.WriteString("\n[]\n")
	}
	return d.String()
}

type document struct{ strings.Builder }

// comment keeps its text on one line, so that no name from a cluster or a caller can add a rule.
func (d *document) comment(format string, args ...any) {
	d.WriteString("# " + printable.Text(fmt.Sprintf(format, args...)) + "\n")
}

func (d *document) watched(workloads []Workload) {
	var times []time.Duration
	for _, w := range workloads {
		for _, seen := range w.Seen {
			times = append(times, seen.Now.Sub(seen.Since).Round(time.Second))
		}
	}
	if len(times) == 0 {
		d.comment("No sidecar answered.")
		return
	}
	d.comment("Sidecars asked: %d. They have watched for at least %v and at most %v.", len(times), slices.Min(times), slices.Max(times))
	d.comment("A rarer call, such as a weekly job's, is missing here. Apply this with enforcement: audit first.")
}

func (d *document) plaintext(workloads []Workload, callerAt func(netip.Addr) string) {
	calls := map[string]bool{}
	for _, w := range workloads {
		for _, seen := range w.Seen {
			open := plaintextPorts(seen.Policy)
			for _, caller := range seen.Callers {
				for _, call := range caller.Calls {
					if caller.Identity == "" && !open.Contains(call.Port) {
						name := cmp.Or(callerAt(caller.Address), "no known pod")
						calls[fmt.Sprintf("%s (%s) calls %s on port %d", name, caller.Address, w.Name, call.Port)] = true
					}
				}
			}
		}
	}
	if len(calls) == 0 {
		d.comment("No caller was seen that mtls: strict would break.")
		return
	}
	d.comment("These call in plaintext, and would break under mtls: strict. The rules admit them by address,")
	d.comment("which a pod loses when it is replaced: mesh them, or widen the range.")
	for _, call := range slices.Sorted(maps.Keys(calls)) {
		d.comment("  %s", call)
	}
}

func plaintextPorts(settings []api.Setting) (ports policy.Ports) {
	for _, setting := range settings {
		if setting.Name == "plaintext-ports" {
			ports, _ = policy.ParsePorts(setting.Value) // a value in force is valid
		}
	}
	return ports
}

func (w Workload) callers() (all []api.Caller) {
	for _, seen := range w.Seen {
		all = append(all, seen.Callers...)
	}
	return all
}

// workload returns the number of rules that it wrote.
func (d *document) workload(w Workload) int {
	callers := w.callers()
	rules := Rules(callers)
	d.WriteString("\n")
	d.comment("%s", w.Name)
	notes := slices.Clone(w.Notes)
	for _, caller := range callers {
		if caller.Widened {
			notes = append(notes, "Its caller "+caller.Name()+" made more kinds of call than a sidecar remembers, so the rules for it are wider than what it did.")
		}
		if !canBeNamed(caller) && len(caller.Calls) > 0 {
			notes = append(notes, fmt.Sprintf(`Its caller %s is left out: it is no ServiceAccount, so only from: ["*"] would admit it.`, caller.Identity))
		}
	}
	if slices.ContainsFunc(w.Seen, func(seen api.Callers) bool { return seen.Incomplete }) {
		notes = append(notes, "It had more callers than a sidecar remembers, so some are missing. A public port needs an address range.")
	}
	if len(rules) == 0 {
		notes = append(notes, "No call to it was seen, so it has no rule and will admit nobody.")
	} else if len(w.AlsoSelected) > 0 {
		notes = append(notes, "No label tells it from "+strings.Join(w.AlsoSelected, ", ")+", so these rules hold there too.")
	}
	for _, note := range slices.Compact(slices.Sorted(slices.Values(notes))) {
		d.comment("%s", note)
	}
	for _, rule := range rules {
		rule.Pods = w.Labels
		indent := "- "
		for _, field := range rule.Fields() {
			d.WriteString(indent + printable.Text(field) + "\n")
			indent = "  "
		}
	}
	return len(rules)
}
