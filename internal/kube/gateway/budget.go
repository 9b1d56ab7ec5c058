package gateway

import (
	"cmp"
	"fmt"
	"regexp/syntax"
	"slices"
	"strings"
)

// cost is what some rules take of every caller once they are xDS routes, each of which repeats its rule's action.
type cost struct {
	// bytes is an estimate that errs on the high side.
	bytes int
	// instructions is the size of the compiled regular expressions.
	instructions int
}

// budget bounds the table of one Service port. Its bytes are half of what a gRPC client takes in one message, and
// its instructions compile to about 8 MB.
var budget = cost{bytes: 2 << 20, instructions: 100_000}

const (
	// These cover the framing and the fields of fixed size: of an xDS route, of a backend or mirror, and of a header or condition.
	routeBytes     = 384
	referenceBytes = 80
	fieldBytes     = 32
	// statusBytes is for a status to retry.
	statusBytes = 2
	// runesPerInstruction is how much of a character class takes the memory of one instruction.
	runesPerInstruction = 16
	// fullPathInstructions is for the expression by which xDS replaces a whole path.
	fullPathInstructions = 8
)

func (c cost) plus(other cost) cost {
	return cost{c.bytes + other.bytes, c.instructions + other.instructions}
}

// excess names the part of the budget that c is over, or returns "".
func (c cost) excess() string {
	switch {
	case c.bytes > budget.bytes:
		return fmt.Sprintf("%d MiB of configuration, in which each match repeats its rule's filters and backends", budget.bytes>>20)
	case c.instructions > budget.instructions:
		return fmt.Sprintf("%d instructions of regular expressions", budget.instructions)
	}
	return ""
}

// charge adds a rule to its route's cost, or notes that it is dropped. So one route alone always fits a port.
func (t *translator) charge(path Path, rule *Rule) {
	total, action := t.route.cost, t.route.actionCost(rule)
	for i := range rule.Matches {
		match := &rule.Matches[i]
		each := action.plus(match.cost())
		total = total.plus(each)
		if match.PathTest == Prefix && match.Path != "" {
			total = total.plus(each) // xDS needs one route for the path itself, and one for those below it.
		}
		if excess := total.excess(); excess != "" {
			t.unsupported(RuleDropped, path, "the route would be over a port's budget of %s", excess)
			return
		}
	}
	t.route.cost = total
}

// actionCost is that of one of a rule's xDS routes, without its match.
func (r *Route) actionCost(rule *Rule) cost {
	// The names stand in the xDS route's name, in its metadata, and in the cluster that stands for an invalid backend.
	names := len(r.String()) + len(rule.Name)
	c := cost{bytes: routeBytes + 3*names}
	if rule.Invalid {
		return c
	}
	c.bytes += rule.size()
	for i := range rule.Backends {
		backend := &rule.Backends[i]
		c.bytes += referenceBytes + max(len(backend.Service.String()), names) + backend.size()
	}
	if rule.Retry != nil {
		c.bytes += referenceBytes + statusBytes*len(rule.Retry.Statuses)
	}
	if rule.Rewrite.FullPath != "" {
		c.instructions = fullPathInstructions
	}
	return c
}

func (f *Filters) size() int {
	size := f.Request.size() + f.Response.size() + f.Rewrite.size()
	if f.Redirect != nil {
		size += f.Redirect.size()
	}
	for _, mirror := range f.Mirrors {
		size += referenceBytes + len(mirror.Service.String())
	}
	return size
}

func (h HeaderChanges) size() (size int) {
	for _, name := range h.Remove {
		size += fieldBytes + len(name)
	}
	for _, header := range slices.Concat(h.Set, h.Add) {
		// A percent sign is sent twice.
		size += fieldBytes + len(header.Name) + len(header.Value) + strings.Count(header.Value, "%")
	}
	return size
}

func (r Rewrite) size() int { return len(r.Host) + len(r.FullPath) + len(valueOr(r.Prefix, "")) }

func (m *Match) cost() cost {
	c := cost{bytes: len(m.Path)}
	if m.PathTest == Regex {
		c.instructions = instructions(m.Path)
	}
	for _, field := range slices.Concat(m.Headers, m.Query) {
		c.bytes += fieldBytes + len(field.Name) + len(field.Value)
		if field.Regex {
			c.instructions += instructions(field.Value)
		}
	}
	return c
}

// instructions measures an expression that checkPattern has passed. A class such as \pL counts for its size.
func instructions(pattern string) (count int) {
	parsed, _ := syntax.Parse(pattern, syntax.Perl)
	program, _ := syntax.Compile(parsed.Simplify())
	for _, instruction := range program.Inst {
		count += 1 + len(instruction.Rune)/runesPerInstruction
	}
	return count
}

// withinBudget admits the oldest routes first, so that a new route cannot push out one that is in force. For each
// of the others, by its name, it says what it would exceed.
func withinBudget(routes []*Route) (admitted []*Route, excesses map[Name]string) {
	var total cost
	excesses = map[Name]string{}
	for _, route := range slices.SortedFunc(slices.Values(routes), bySeniority) {
		if excess := total.plus(route.cost).excess(); excess != "" {
			excesses[route.Name] = excess
			continue
		}
		total, admitted = total.plus(route.cost), append(admitted, route)
	}
	return admitted, excesses
}

// bySeniority orders the routes of one namespace.
func bySeniority(a, b *Route) int {
	return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Name.Name, b.Name.Name))
}
