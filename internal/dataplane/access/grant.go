package access

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/mtls"
)

// Grant is what the policy says of one caller on one port. A connection keeps one, so that each of
// its requests meets only the rules that depend on the request. The zero value is ready for Refresh.
type Grant struct {
	control *Control
	version uint64
	caller  Caller
	port    uint16

	// denial is set if no request could be allowed.
	denial failure.Failure
	// If there are rules, one of them must hold for each request. If there are none, only denial counts.
	rules  []*policy.Match
	limits []*limit
	// needsHTTP is set if a rule expects HTTP here, and byPath if a limit depends on the path.
	needsHTTP, byPath bool

	seen *seenCaller
}

// Refresh brings a grant up to date, which costs nothing unless the policy or the caller has changed.
func (c *Control) Refresh(g *Grant, identity string, address netip.Addr, port uint16) *Grant {
	if g.version != c.version || g.caller.Identity != identity {
		*g = Grant{control: c, version: c.version, caller: NewCaller(identity, address), port: port}
		g.compile()
	}
	return g
}

func (g *Grant) compile() {
	c := g.control
	if !c.receiving.RestrictsCallers() && len(c.limits) == 0 {
		return
	}
	// An identity of another form has no namespace, and so matches only "*".
	namespace, account, _ := mtls.Account(g.caller.Identity)
	for _, l := range c.limits {
		if g.isSubjectTo(&l.Match, namespace, account) {
			g.limits = append(g.limits, l)
			g.byPath = g.byPath || l.Paths != nil
			g.needsHTTP = g.needsHTTP || l.NeedsHTTP() && l.Ports != nil
		}
	}
	if !c.receiving.RestrictsCallers() || c.receiving.PlaintextPorts.Contains(g.port) {
		return
	}
	meshed := g.caller.Identity != ""
	if !meshed && c.receiving.Strict {
		g.denial = failure.Failure{Reason: failure.MTLSRequired}
		return
	}
	if meshed && c.receiving.Allows(namespace, account) {
		return
	}
	for _, rule := range c.rules {
		if !g.isSubjectTo(rule, namespace, account) {
			continue
		}
		if !rule.NeedsHTTP() {
			g.rules = nil
			return
		}
		g.rules = append(g.rules, rule)
	}
	switch {
	case len(g.rules) > 0:
		g.needsHTTP = true
	case c.receiving.Allow == nil:
		g.denial = notAllowed("allow-from of %s does not list %s", c.pod, g.caller)
	default:
		g.denial = notAllowed("no allow rule of %s admits %s on port %d", c.pod, g.caller, g.port)
	}
}

// isSubjectTo reports whether a rule's callers and ports include the grant's.
func (g *Grant) isSubjectTo(rule *policy.Match, namespace, account string) bool {
	switch {
	case rule.Ports != nil && !rule.Ports.Contains(g.port):
		return false
	case rule.Accounts == nil && rule.Ranges == nil:
		return true
	case g.caller.Identity != "":
		return slices.ContainsFunc(rule.Accounts, func(a policy.Account) bool { return a.Covers(namespace, account) })
	default:
		return slices.ContainsFunc(rule.Ranges, func(r netip.Prefix) bool { return r.Contains(g.caller.Address) })
	}
}

func (g *Grant) enforced() bool { return !g.control.receiving.Audit }

// Denial says why the caller is refused whatever it sends, if it is.
func (g *Grant) Denial() failure.Failure {
	if !g.enforced() {
		return failure.Failure{}
	}
	return g.denial
}

// NeedsHTTP reports whether the connection has to be parsed as HTTP, because bytes that passed unread would escape a rule.
func (g *Grant) NeedsHTTP() bool { return g.needsHTTP && g.enforced() }

// Check says why a request is not allowed, if it is not. It counts nothing.
func (g *Grant) Check(head *message.Head) failure.Failure {
	if !g.enforced() {
		return failure.Failure{}
	}
	return g.verdict(head)
}

// CountRefusal counts a request that is refused, or in audit would be.
func (g *Grant) CountRefusal(now time.Time, why failure.Failure) {
	g.entry(now).refusals.add(now, g.port, why, g.enforced())
	if g.caller.Identity == "" {
		g.control.census.unmeshedRefusals.add(now, g.port, why, g.enforced())
	}
}

// Admit applies the rate limits to a request that has passed Check, and counts it. It says why the
// request is refused, if it is. In audit it refuses none, and counts those that would have been.
func (g *Grant) Admit(now time.Time, head *message.Head) failure.Failure {
	var why failure.Failure
	if !g.enforced() {
		why = g.verdict(head)
	}
	if why.Reason == failure.None && len(g.limits) > 0 {
		why = g.takeFromLimits(now, head)
	}
	if why.Reason != failure.None {
		g.CountRefusal(now, why)
		if g.enforced() {
			return why
		}
	}
	g.control.census.admit(g.entry(now), g.port, head)
	return failure.Failure{}
}

func (g *Grant) entry(now time.Time) *seenCaller {
	if g.seen == nil || g.seen.forgotten {
		g.seen = g.control.census.entry(g.caller)
	}
	g.seen.last = now
	return g.seen
}

// verdict is Check whatever the enforcement.
func (g *Grant) verdict(head *message.Head) failure.Failure {
	// A health check of the port carries no data, so any grant will do.
	if g.denial.Reason != failure.None || len(g.rules) == 0 && !g.byPath || head.Version == message.Opaque && head.Terms.Probe {
		return g.denial
	}
	r := readRequest(head)
	if len(g.rules) > 0 && !slices.ContainsFunc(g.rules, r.isAllowedBy) {
		return notAllowed("no allow rule of %s admits %s from %s on port %d%s", g.control.pod, r.describe(), g.caller, g.port, r.doubt())
	}
	if g.byPath && r.ambiguity != nil && slices.ContainsFunc(g.limits, r.mayEscape) {
		return notAllowed("rate-limit of %s depends on the path, and cannot judge %s%s", g.control.pod, r.describe(), r.doubt())
	}
	return failure.Failure{}
}

func notAllowed(format string, args ...any) failure.Failure {
	return failure.Failure{Reason: failure.NotAllowed, Detail: fmt.Sprintf(format, args...)}
}
