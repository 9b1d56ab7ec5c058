package policy

import (
	"slices"
	"strings"
	"testing"
)

func TestAllowFromRefusesWhatSeemsToGrantLessThanItWould(t *testing.T) {
	for text, cause := range map[string]string{
		"shop/prom GET /metrics":         `"GET /metrics" reads as a method`,
		"shop/prom get /metrics":         "reads as a method",
		"shop/prom GET / metrics":        "reads as a method",
		"shop/prom GET/metrics":          "reads as a method",
		"shop/prom\tGET\u00a0/*":         "reads as a method",
		"shop/prom, POST /orders":        "reads as a method",
		"shop/prom\r\n  GET /metrics\n":  "reads as a method",
		"shop/prom Greeter/SayHello":     `"Greeter/SayHello" reads as a method`,
		"shop/prom /metrics":             `"/metrics" reads as a path`,
		"shop/prom path /metrics":        "reads as a path",
		"shop/prom PROPFIND /files":      "reads as a path",
		"shop/prom, monitoring /metrics": "reads as a path",
		"shop/prom 9090/tcp":             `"9090/tcp" reads as a port`,
		"shop/prom, TCP/9090":            "reads as a port",
		"shop/prom port/9090":            "reads as a port",
		"shop/prom 20/s":                 `"20/s" reads as a rate`,
		"shop/prom *":                    "would admit every meshed caller",
		"shop/prom */*":                  "would admit every meshed caller",
		"* shop/prom\n* ops/cron":        "would admit every meshed caller",
		"shop/prom GET":                  "neither",
		"shop/prom:9090":                 "neither",
		"shop/prom # ops/cron":           "neither",
		"shop/*, !shop/prom":             "neither",
		"shop/prom, 10.0.0.0/8":          "neither",
	} {
		own := layer(FromPod, "allow-from", text)
		problems := Validate(OnPod, own.Annotations)
		if len(problems) != 1 || !strings.Contains(problems[0].Message, cause) || !strings.Contains(problems[0].Message, "takes only accounts, and each may call the whole pod") {
			t.Errorf("%q gives %v, want %s", text, problems, cause)
		}
		r, _ := ResolveReceiving(layer(FromNamespace, "allow-from", "*"), own)
		if !r.Strict || r.Allows("shop", "prom") || r.Allows("get", "metrics") {
			t.Errorf("%q lets a caller in", text)
		}
	}
}

func TestAllowFromReadsEveryListThatHasOneMeaning(t *testing.T) {
	two := allowList{{"shop", "web"}, {"ops", "*"}}
	for text, want := range map[string]allowList{
		"shop/web,ops/*":                two,
		"shop/web ops/*":                two,
		"shop/web\r\nops/*\r\n":         two,
		"shop / web  ops / *":           two,
		"shop/ web, ops/ *":             two,
		"Shop/Web Ops/*":                two,
		"shop/web\nOPS/*":               two,
		"shop/web\n*":                   {{"shop", "web"}, {"*", "*"}},
		" * / * ":                       {{"*", "*"}},
		"get/metrics post/office":       {{"get", "metrics"}, {"post", "office"}},
		"1234/web tcp/proxy target/get": {{"1234", "web"}, {"tcp", "proxy"}, {"target", "get"}},
	} {
		r, settings := ResolveReceiving(layer(FromPod, "allow-from", text))
		shown := settingNamed(settings, "allow-from")
		again, _ := ResolveReceiving(layer(FromPod, "allow-from", shown.Value))
		if !slices.Equal(*r.allowed, want) || !slices.Equal(*again.allowed, want) {
			t.Errorf("%q admits %v, and is shown as %+v; want %v", text, *r.allowed, shown, want)
		}
	}
}
