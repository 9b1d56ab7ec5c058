package probe

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestProbesSurviveTheKubeletsExpansion(t *testing.T) {
	want := Probes{PathPrefix + "app/readiness": {Protocol: HTTP, Port: 80, Path: "/$(POD_NAME)/$$"}}
	got, err := Parse(want.String())
	if diff := cmp.Diff(want, got); err != nil || diff != "" || strings.Contains(want.String(), "$") {
		t.Errorf("%s: %v\n%s", want, err, diff)
	}
}

func TestBadProbesAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		`[`:             "reading probes",
		`{"version":2}`: "version 2",
		`{"version":1,"probes":{"/ready":{"protocol":"tcp","port":1}}}`:    "must start with /probes/",
		`{"version":1,"probes":{"/probes/a":{"protocol":"tcp"}}}`:          "no port",
		`{"version":1,"probes":{"/probes/a":{"protocol":"udp","port":1}}}`: `unknown protocol "udp"`,
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}
