package mesh

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
)

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func randomMatch(t *testing.T, random *rand.Rand) Match {
	var m Match
	m.Path = TextMatch{
		Test: oneOf(random, AnyText, Exact, Exact, Prefix, SegmentPrefix, Regex), IgnoreCase: random.IntN(8) == 0,
		Text: oneOf(random, "/", "/a", "/a/", "/ab", "/a/b", "/A", "/b", "/a?q"),
	}
	if m.Path.Test == Regex {
		m.Path.Text = oneOf(random, "/a.*", "^/a/[a-z]$", "/a|/b", "/ab?", "(?i)/a", ".*b", "^/b|/a/")
		pattern, err := CompilePattern(m.Path.Text)
		if err != nil {
			t.Fatal(err)
		}
		m.Path.Pattern = pattern
	}
	field := func(name string) FieldMatch {
		return FieldMatch{
			Name: name, Invert: random.IntN(8) == 0, MissingIsEmpty: random.IntN(8) == 0, OrDecoded: random.IntN(2) == 0,
			Value: TextMatch{Test: oneOf(random, Exact, Exact, Prefix, AnyText), Text: oneOf(random, "1", "x y", "x+y", ""), IgnoreCase: random.IntN(8) == 0},
		}
	}
	for range random.IntN(3) {
		m.Headers = append(m.Headers, field(oneOf(random, "h", "k")))
	}
	for range random.IntN(2) {
		m.Query = append(m.Query, field("q"))
	}
	return m
}

func TestAnIndexFindsTheRouteThatTryingThemAllDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	winners := map[string]bool{}
	for range 300 {
		var host VirtualHost
		for i := range minIndexed + random.IntN(20) {
			host.Routes = append(host.Routes, Route{Name: strconv.Itoa(i), Match: randomMatch(t, random)})
		}
		plain := &Destination{Hosts: []VirtualHost{host}}
		host.IndexRoutes()
		indexed := &Destination{Hosts: []VirtualHost{host}}
		for range 100 {
			target := oneOf(random, "/", "/a", "/a/", "/ab", "/a/b", "/A", "/b", "http://h/a", "*") + oneOf(random, "", "?q=1", "?q=x+y", "?%71=x%2By", "?q")
			head := get(target, oneOf(random, "H", "k", "z"), oneOf(random, "1", "x y", "X Y", ""), oneOf(random, "k", "z"), "1")
			want := selected(plain, head)
			if got := selected(indexed, head); got != want {
				t.Fatalf("%s %v took route %s, want %s, of %+v", target, head.Fields, got, want, host.Routes)
			}
			winners[want] = true
		}
	}
	if len(winners) < 20 {
		t.Errorf("only the routes %v were ever chosen", winners)
	}
}

func TestRulesThatDifferInOnePlaceAreToldApartByIt(t *testing.T) {
	exactly := func(name, text string) []FieldMatch {
		return []FieldMatch{{Name: name, Value: TextMatch{Test: Exact, Text: text}}}
	}
	for place, match := range map[string]func(n string) Match{
		"path": func(n string) Match {
			return Match{Path: TextMatch{Test: Prefix, Text: "/" + n + "/"}, Headers: exactly("h", "99")}
		},
		"header": func(n string) Match {
			return Match{Path: TextMatch{Test: Prefix, Text: "/99/"}, Headers: exactly("h", n)}
		},
		"query": func(n string) Match { return Match{Query: exactly("q", n)} },
	} {
		var host VirtualHost
		for i := range 100 {
			host.Routes = append(host.Routes, Route{Name: strconv.Itoa(i), Match: match(fmt.Sprintf("%02d", i))})
		}
		host.IndexRoutes()
		// Any other route that is tried now matches.
		for i := range 99 {
			host.Routes[i].Match = Match{}
		}
		d, head := &Destination{Hosts: []VirtualHost{host}}, get("/99/x?q=99", "h", "99")
		if got := selected(d, head); got != "99" {
			t.Errorf("by %s: route %s was tried", place, got)
		}
		if allocations := testing.AllocsPerRun(10, func() { d.Select(head) }); allocations > 0 {
			t.Errorf("by %s: %v allocations", place, allocations)
		}
		if got := selected(d, &message.Head{}); got != "0" {
			t.Errorf("by %s: TCP took route %s", place, got)
		}
	}
}

func TestARulesQueryMatchesEncodedOrNot(t *testing.T) {
	match := Match{Query: []FieldMatch{{Name: "a[0]", Value: TextMatch{Test: Exact, Text: "x y"}, OrDecoded: true}}}
	for target, want := range map[string]bool{"/?a[0]=x+y": true, "/?b=%&a%5B0%5D=x%20y": true, "/?a[0]=x%2By": false, "/?a[0]=x%": false} {
		if got := match.holds(get(target)); got != want {
			t.Errorf("%s: got %v", target, got)
		}
	}
}
