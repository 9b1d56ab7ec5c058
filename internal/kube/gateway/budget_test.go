package gateway

import (
	"fmt"
	"strings"
	"testing"
)

// matching returns a rule with so many matches, each with an expression for a header.
func matching(count int, pattern string) string {
	match := fmt.Sprintf("{headers: [{name: a, type: RegularExpression, value: '%s'}]}, ", pattern)
	return "matches: [" + strings.Repeat(match, count) + "], " + toV2
}

const longPattern = "a{1000}b{1000}c{1000}"

func TestARuleOverTheBudgetIsDroppedAndReported(t *testing.T) {
	filter := "{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: a, value: " + strings.Repeat("x", 4096) + "}]}}"
	repeated := "matches: [" + strings.Repeat("{path: {value: /a}}, ", 64) + "], backendRefs: [" + strings.Repeat("{name: v2, port: 80, filters: ["+filter+"]}, ", 4) + "]"
	for rule, want := range map[string]string{
		repeated:                  "2 MiB",
		matching(34, longPattern): "100000 instructions",
		matching(2, `\pL{1000}`):  "100000 instructions",
	} {
		objects, routes := read(t, route(HTTPRoute, "name: r", web, rule, toV2))
		expectOrder(t, objects, "default", 80, "r/1")
		expectStatus(t, objects, routes[0], "PartiallyInvalid=UnsupportedValue", "spec.rules[0]: the route would be over a port's budget of "+want)
	}
}

func TestTheRoutesOfAPortShareItsBudgetOldestFirst(t *testing.T) {
	const old, young = ", creationTimestamp: 2026-01-01T00:00:00Z", ", creationTimestamp: 2026-02-01T00:00:00Z"
	large := matching(20, longPattern)
	objects, routes := read(t,
		route(HTTPRoute, "name: a"+young, onPort(80), large), route(HTTPRoute, "name: both"+young, web, large),
		route(HTTPRoute, "name: small"+young, onPort(80), toV2), route(HTTPRoute, "name: z"+old, onPort(80), large))
	expectOrder(t, objects, "default", 80, strings.Repeat("z/0 ", 20)+"small/0")
	expectStatus(t, objects, routes[0], "Accepted=UnsupportedValue", "over the budget of 100000 instructions")
	expectStatus(t, objects, routes[1], "", "to port 90. the route is left out of port 80")
	expectStatus(t, objects, routes[3], "", "to port 80")
}
