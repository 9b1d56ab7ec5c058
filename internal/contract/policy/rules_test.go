package policy

import (
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"
)

const twoRules = `- from: [shop/frontend]
- pods: app=web
  from: [monitoring/*, 10.0.0.0/8]
  ports: [8080]
  methods: [GET]
  paths: [/metrics, /public/*]
`

func TestRulesMeanTheSameHoweverTheyAreTyped(t *testing.T) {
	want := Rules{
		{Accounts: []Account{{"shop", "frontend"}}},
		{
			Pods: map[string]string{"app": "web"}, Accounts: []Account{{"monitoring", "*"}}, Ranges: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
			Ports: Ports{{8080, 8080}}, Methods: []string{"GET"},
			Paths: []Path{{Raw: "/metrics", Decoded: "/metrics"}, {Raw: "/public/", Decoded: "/public/", Prefix: true}},
		},
	}
	for name, text := range map[string]string{
		"plain":           twoRules,
		"Windows":         "\ufeff" + strings.ReplaceAll(twoRules, "\n", "\r\n"),
		"no-break spaces": strings.ReplaceAll(twoRules, " ", "\u00a0"),
		"comments":        "# rules\n---\n" + strings.ReplaceAll(twoRules, "\n", " # why\n\n"),
		"no brackets":     strings.NewReplacer("[", "", "]", "").Replace(twoRules),
		"other case":      strings.NewReplacer("from", "From", "GET", "get", "shop", "Shop").Replace(twoRules),
		"as it is shown":  showRules(twoRules),
		"JSON": `[{"from": "shop/frontend"}, {"pods": {"app": "web"}, "from": ["monitoring/*", "10.0.0.0/8"], "ports": [8080],
			"methods": ["GET"], "paths": ["/metrics", "/public/*"]}]`,
	} {
		if got, err := parseRules(text); err != nil || !reflect.DeepEqual(*got, want) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestARuleThatCouldGrantMoreThanItSeemsToIsRefusedWithItsLine(t *testing.T) {
	const first = "- from: [shop/web]\n"
	for text, want := range map[string]string{
		first + "  path: [/a]":                   `line 2: unknown field "path": did you mean "paths"?`,
		first + "- paths: [/a]":                  `line 2: the rule has no "from"`,
		first + "  from: [ops/*]":                `line 2: "from" is given twice`,
		first + "  paths: []":                    `line 2: "paths" is empty`,
		first + "  paths:":                       `line 2: "paths" is empty`,
		first + "  methods: ','":                 `line 2: "methods" is empty`,
		first + "  ports: none":                  "line 2: ports: name some ports",
		first + "  ports: [http]":                "line 2: ports: \"http\" is not a port",
		first + "  methods: [GTE]":               `line 2: methods: "GTE" is no HTTP method: did you mean "GET"?`,
		first + "  methods: ['*']":               "leave the field out",
		first + "  methods: [shop.Cart/Add]":     "a gRPC method is a path",
		first + "  paths:\n  - /a\n  - metrics":  "line 4: paths: \"metrics\": a path starts with a slash",
		first + "  paths: [/a*]":                 `the only pattern is a last "/*"`,
		first + "  paths: [/a/*/b]":              `the only pattern is a last "/*"`,
		first + "  paths: ['/a/{id}']":           `the only pattern is a last "/*"`,
		first + "  paths: ['/a?admin=0']":        "do not look at the query",
		first + "  paths: [/a/../b]":             "has a segment of dots",
		first + "  paths: [/café]":               "/caf%C3%A9",
		first + "  pods: app!=web":               "want labels",
		first + "  pods: app=a,app=b":            "two values",
		first + "---\n- from: [ops/*]":           "something follows",
		first + "\tpaths: [/a]":                  "this is not YAML",
		"- from: [shop/prom GET /metrics]":       "reads as a method",
		"- from: [shop/*, !shop/prom]":           "line 1",
		"- from:\n  - shop/*\n  - !not shop/bad": `line 3: YAML drops a "!"`,
		first + "  paths: !not [/admin]":         `line 2: YAML drops a "!"`,
		"- from: ! [shop/evil]":                  `line 1: YAML drops a "!"`,
		first + "  paths: [! /admin]":            `line 2: YAML drops a "!"`,
		"- from: [10.1.2.3/8]":                   "would admit all of 10.0.0.0/8",
		"- from: [10.1.2.3:80]":                  "is not an address",
		"- from: [*]":                            "YAML needs quotes around a star",
		"- {from: {not: shop/web}}":              "want plain values",
		"shop/web":                               "want a YAML list of rules",
		"off":                                    "want a YAML list of rules",
		"# nothing":                              "want a YAML list of rules",
		strings.Repeat(first, 10_000):            "longer than 128 KiB",
	} {
		own := layer(FromPod, "allow", text)
		if problems := Validate(OnPod, own.Annotations); len(problems) != 1 || !strings.Contains(problems[0].Message, want) {
			t.Errorf("%.60q gives %v, want %s", text, problems, want)
		}
		r, _ := ResolveReceiving(layer(FromNamespace, "allow", `[{from: "*"}]`), own)
		if !r.RestrictsCallers() || len(*r.Allow) > 0 || r.Allows("shop", "web") {
			t.Errorf("%.60q lets a caller in", text)
		}
	}
}

func TestRateLimitsAreRead(t *testing.T) {
	for text, want := range map[string]RateLimit{
		"- rate: 20/s":                             {Count: 20, Interval: time.Second, Burst: 20},
		"rate: 90 / Minute\nper: caller":           {Count: 90, Interval: time.Minute, Burst: 2, PerCaller: true},
		"[{rate: 0.5/h, burst: 3, per: pod}]":      {Count: 0.5, Interval: time.Hour, Burst: 3},
		"- {rate: 1/s, methods: [POST], burst: 1}": {Match: Match{Methods: []string{"POST"}}, Count: 1, Interval: time.Second, Burst: 1},
	} {
		if got, err := parseRateLimits(text); err != nil || !reflect.DeepEqual(got, []RateLimit{want}) {
			t.Errorf("%q gives %+v, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		"- paths: [/a]":             `line 1: the limit has no "rate"`,
		"- rate: 20":                `such as "20/s"`,
		"- rate: [1/s, 9/s]":        "want one value",
		"- rate: 1/s\n  per: calle": `line 2: per: did you mean "caller"?`,
		"- rate: 1/s\n  burst: 0":   "at least 1",
		"- rate: 1/s\n  brust: 9":   `did you mean "burst"?`,
	} {
		r, settings := ResolveReceiving(layer(FromPod, "rate-limit", text))
		if problems := settingNamed(settings, "rate-limit").Problems; len(problems) != 1 || !strings.Contains(problems[0], want) {
			t.Errorf("%q gives %v, want %s", text, problems, want)
		}
		if len(r.RateLimits) != 1 || r.RateLimits[0].Burst != 0 {
			t.Errorf("%q does not fail closed: %v", text, r.RateLimits)
		}
	}
}

func TestAnOlderSidecarIsToldToAdmitNoMoreThanTheRulesDo(t *testing.T) {
	const rules = `[{from: shop/a}, {from: shop/b, paths: /b}, {from: shop/c, ports: 80}, {from: shop/d, pods: app=web}, {from: shop/e, pods: app=db}]`
	for _, c := range []struct {
		namespace, pod []string
		want           string
	}{
		{[]string{"allow", rules}, nil, "shop/a, shop/d"},
		{[]string{"allow-from", "ops/*"}, []string{"allow", rules}, "ops/*, shop/a, shop/d"},
		{[]string{"allow", rules}, []string{"allow", "[{from: 10.0.0.0/8}]"}, "none"},
		{nil, []string{"allow-from", "shop/prom GET /metrics"}, "none"},
		{nil, []string{"allow", "- form: [shop/a]"}, "none"},
		{[]string{"allow", rules, "allow-from", "ops/*", "mtls", "strict"}, []string{"enforcement", "audit"}, "anyone"},
		{[]string{"allow", rules, "enforcement", "audti"}, nil, "shop/a, shop/d"},
	} {
		namespace, pod, _ := ForOlderSidecars(layer(FromNamespace, c.namespace...).Annotations, layer(FromPod, c.pod...).Annotations, map[string]string{"app": "web"})
		for _, annotations := range []Annotations{namespace, pod} {
			delete(annotations, Prefix+"allow")
			delete(annotations, Prefix+"enforcement")
		}
		older, settings := ResolveReceiving(Layer{Annotations: namespace}, Layer{Annotations: pod})
		if got := settingNamed(settings, "allow-from").Value; got != c.want || older.Strict != (c.want != "anyone") {
			t.Errorf("%v and %v give %q, strict %t; want %q", c.namespace, c.pod, got, older.Strict, c.want)
		}
	}
}

// FuzzRules checks that whatever is accepted names its callers, has only paths that can be read in one way,
// and means the same when it is written back. Whatever is refused must say on which line.
func FuzzRules(f *testing.F) {
	for _, seed := range []string{twoRules, showRules(twoRules), `- {from: ["*", "fd00::/8"], pods: {a: b}, ports: 1-2}`, "- paths: [/a%20b/*]\n  rate: 20/m\n  burst: 5\n  per: caller"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, name := range []string{"allow", "rate-limit"} {
			own := layer(FromPod, name, text)
			got, settings := ResolveReceiving(own)
			if problems := Validate(OnPod, own.Annotations); len(problems) > 0 {
				if problems[0].Line < 1 {
					t.Errorf("%s: %q: %s has no line", name, text, problems[0])
				}
				continue
			}
			shown := settingNamed(settings, name).Value
			if again, _ := ResolveReceiving(layer(FromPod, name, shown)); !reflect.DeepEqual(got, again) {
				t.Errorf("%s: %q is shown as %q, which means something else", name, text, shown)
			}
			for _, rule := range got.AllRules() {
				if name == "allow" && len(rule.Accounts)+len(rule.Ranges) == 0 {
					t.Errorf("%q has a rule for every caller", text)
				}
				for _, path := range rule.Paths {
					if _, err := DecodePath(path.Raw); err != nil || path.Prefix && !strings.HasSuffix(path.Raw, "/") {
						t.Errorf("%q has the path %+v: %v", text, path, err)
					}
				}
			}
		}
	})
}
