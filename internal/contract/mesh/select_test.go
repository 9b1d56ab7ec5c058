package mesh

import (
	"regexp"
	"testing"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
)

func get(target string, namesAndValues ...string) *message.Head {
	head := &message.Head{Version: message.HTTP11, Method: "GET", Target: target}
	for i := 0; i < len(namesAndValues); i += 2 {
		head.Fields = append(head.Fields, message.Field{Name: namesAndValues[i], Value: namesAndValues[i+1]})
	}
	return head
}

func selected(d *Destination, head *message.Head) string {
	if route := d.Select(head); route != nil {
		return route.Name
	}
	return "none"
}

func hostsNamedForTheirDomains(domains ...string) []VirtualHost {
	var hosts []VirtualHost
	for _, domain := range domains {
		hosts = append(hosts, VirtualHost{Domains: []string{domain}, Routes: []Route{{Name: domain}}})
	}
	return hosts
}

func TestTheClosestDomainWins(t *testing.T) {
	d := &Destination{Hosts: hostsNamedForTheirDomains("*", "shop.*", "*.test", "*.eu.test", "shop.test", "shop.test:81", "[fd00::1]")}
	for authority, want := range map[string]string{
		"shop.test": "shop.test", "SHOP.Test": "shop.test", "shop.test:80": "shop.test", "shop.test:81": "shop.test:81",
		"shop.eu.test": "*.eu.test", "cart.test": "*.test", "shop.local": "shop.*", "[fd00::1]:80": "[fd00::1]",
		".test": "*", "other": "*", "": "*",
	} {
		if got := selected(d, get("/", "Host", authority)); got != want {
			t.Errorf("authority %q chose %s, want %s", authority, got, want)
		}
	}
}

func TestAnUnknownAuthorityFallsBackToTheDialledAddress(t *testing.T) {
	d := &Destination{Aliases: []string{"10.0.0.9:80"}, Hosts: hostsNamedForTheirDomains("*", "shop", "10.0.0.9")}
	for authority, want := range map[string]string{"shop": "shop", "other": "10.0.0.9", "": "10.0.0.9"} {
		if got := selected(d, get("/", "Host", authority)); got != want {
			t.Errorf("authority %q chose %s, want %s", authority, got, want)
		}
	}
	d.Hosts = hostsNamedForTheirDomains("shop")
	if got := selected(d, get("/", "Host", "other")); got != "none" {
		t.Errorf("a host that names neither was chosen: %s", got)
	}
}

func TestTCPTakesTheFirstUnconditionalRoute(t *testing.T) {
	absent := Match{Headers: []FieldMatch{{Name: "x-any", Invert: true}}}
	d := &Destination{Hosts: []VirtualHost{{Routes: []Route{{Name: "conditional", Match: absent}, {Name: "default"}}}}}
	if got := selected(d, &message.Head{}); got != "default" {
		t.Errorf("chose %s", got)
	}
}

func TestMatches(t *testing.T) {
	path := func(test TextTest, text string) Match { return Match{Path: TextMatch{Test: test, Text: text}} }
	header := func(f FieldMatch) Match { return Match{Headers: []FieldMatch{f}} }
	exact := func(text string) TextMatch { return TextMatch{Test: Exact, Text: text} }
	grpc := get("/a.B/C", "content-type", "application/grpc")
	grpc.Version = message.HTTP2
	type heads = []*message.Head
	for name, c := range map[string]struct {
		match   Match
		yes, no heads
	}{
		"prefix":             {path(Prefix, "/a"), heads{get("/a"), get("/ab"), get("http://h/a")}, heads{get("/A"), get("/"), get("*"), get("http://a")}},
		"prefix into query":  {path(Prefix, "/?a"), heads{get("/?a=1"), get("http://h?a")}, heads{get("/")}},
		"exact path":         {path(Exact, "/a"), heads{get("/a"), get("/a?b")}, heads{get("/a/")}},
		"segment prefix":     {path(SegmentPrefix, "/a"), heads{get("/a"), get("/a/b"), get("/a?b")}, heads{get("/ab")}},
		"any case":           {Match{Path: TextMatch{Test: Prefix, Text: "/a", IgnoreCase: true}}, heads{get("/A")}, heads{get("/b")}},
		"regex":              {Match{Path: TextMatch{Test: Regex, Pattern: regexp.MustCompile(`^/\d+$`)}}, heads{get("/12?a")}, heads{get("/12a")}},
		"header":             {header(FieldMatch{Name: "x-a", Value: exact("1")}), heads{get("/", "X-A", "1")}, heads{get("/"), get("/", "x-a", "2")}},
		"repeated header":    {header(FieldMatch{Name: "x-a", Value: exact("1,2")}), heads{get("/", "x-a", "1", "X-a", "2")}, heads{get("/", "x-a", "1")}},
		"inverted value":     {header(FieldMatch{Name: "x-a", Value: exact("1"), Invert: true}), heads{get("/", "x-a", "2")}, heads{get("/"), get("/", "x-a", "1")}},
		"missing as empty":   {header(FieldMatch{Name: "x-a", Value: exact("1"), Invert: true, MissingIsEmpty: true}), heads{get("/")}, heads{get("/", "x-a", "1")}},
		"present":            {header(FieldMatch{Name: "x-a"}), heads{get("/", "x-a", "")}, heads{get("/")}},
		"absent":             {header(FieldMatch{Name: "x-a", Invert: true}), heads{get("/")}, heads{get("/", "x-a", "")}},
		"suffix":             {header(FieldMatch{Name: "x-a", Value: TextMatch{Test: Suffix, Text: "bc"}}), heads{get("/", "x-a", "abc")}, heads{get("/", "x-a", "c")}},
		"contains, any case": {header(FieldMatch{Name: "x-a", Value: TextMatch{Test: Contains, Text: "bc", IgnoreCase: true}}), heads{get("/", "x-a", "aBC")}, heads{get("/", "x-a", "acb")}},
		"range":              {header(FieldMatch{Name: "x-a", Value: TextMatch{Test: IntegerRange, Low: -1, High: 5}}), heads{get("/", "x-a", "-1")}, heads{get("/", "x-a", "5"), get("/", "x-a", "1x")}},
		"method":             {header(FieldMatch{Name: ":method", Value: exact("GET")}), heads{get("/")}, heads{{Version: message.HTTP11, Method: "PUT"}}},
		"authority":          {header(FieldMatch{Name: ":authority", Value: exact("h")}), heads{get("/", "Host", "h")}, heads{get("/")}},
		"query":              {Match{Query: []FieldMatch{{Name: "b", Value: exact("2")}}}, heads{get("/?a=1&b=2&b=3")}, heads{get("/?b=3&b=2"), get("/?ab=2"), get("/")}},
		"gRPC":               {Match{GRPC: true}, heads{grpc}, heads{get("/")}},
		"not sampled":        {Match{Sample: func() bool { return false }}, nil, heads{get("/")}},
	} {
		d := &Destination{Hosts: []VirtualHost{{Routes: []Route{{Match: c.match}}}}}
		for _, head := range c.yes {
			if d.Select(head) == nil {
				t.Errorf("%s: %+v did not match", name, *head)
			}
		}
		for _, head := range c.no {
			if d.Select(head) != nil {
				t.Errorf("%s: %+v matched", name, *head)
			}
		}
	}
}

func TestSelectDoesNotAllocate(t *testing.T) {
	d := &Destination{Aliases: []string{"10.0.0.9:80"}, Hosts: hostsNamedForTheirDomains("*.test", "10.0.0.9")}
	d.Hosts[1].Routes[0].Match = Match{
		Path:    TextMatch{Test: Prefix, Text: "/a"},
		Headers: []FieldMatch{{Name: "x-a", Value: TextMatch{Test: Contains, Text: "B", IgnoreCase: true}}},
		Query:   []FieldMatch{{Name: "q"}},
	}
	head := get("/a?p&q", "Host", "other", "X-A", "abc")
	allocations := testing.AllocsPerRun(100, func() {
		if d.Select(head) == nil {
			t.Fatal("no route")
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}
