package resource

import (
	"fmt"
	"strings"
	"testing"
	"time"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"github.com/google/go-cmp/cmp"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/testkit/xdstest"
)

// annotations parses "name=value name=value".
func annotations(text string) policy.Annotations {
	var out policy.Annotations
	for _, pair := range strings.Fields(text) {
		name, value, _ := strings.Cut(pair, "=")
		if out == nil {
			out = policy.Annotations{}
		}
		out[policy.Prefix+name] = value
	}
	return out
}

func TestMatchesMeanWhatTheyDoInEnvoy(t *testing.T) {
	request := &message.Head{Version: message.HTTP11, Method: "GET", Target: "/Cart/7?v=2", Fields: []message.Field{{Name: "X-N", Value: "15"}}}
	header := func(members string) string { return `"prefix": "", "headers": [{` + members + `}]` }
	for match, want := range map[string]bool{
		`"prefix": "/cart"`:                          false,
		`"prefix": "/cart", "case_sensitive": false`: true,
		`"path": "/Cart/7"`:                          true,
		`"path_separated_prefix": "/Car"`:            false,
		`"safe_regex": {"regex": "/Cart/\\d"}`:       true,
		`"safe_regex": {"regex": "/Cart|7"}`:         false,
		`"prefix": "", "grpc": {}`:                   false,

		header(`"name": "x-n"`):                                                             true,
		header(`"name": "x-n", "present_match": false`):                                     false,
		header(`"name": "x-m", "present_match": false`):                                     true,
		header(`"name": "x-m", "present_match": true, "invert_match": true`):                true,
		header(`"name": "x-m", "present_match": false, "invert_match": true`):               false,
		header(`"name": "X-N", "exact_match": "15"`):                                        true,
		header(`"name": "x-n", "prefix_match": "5"`):                                        false,
		header(`"name": "x-n", "suffix_match": "5"`):                                        true,
		header(`"name": "x-n", "range_match": {"start": 10, "end": 15}`):                    false,
		header(`"name": "x-n", "string_match": {"safe_regex": {"regex": "1"}}`):             false,
		header(`"name": ":method", "string_match": {"contains": "e", "ignore_case": true}`): true,

		`"prefix": "", "query_parameters": [{"name": "v", "string_match": {"exact": "2"}}]`:                       true,
		`"prefix": "", "query_parameters": [{"name": "w", "present_match": true}]`:                                false,
		`"prefix": "", "runtime_fraction": {"default_value": {"numerator": 51}}`:                                  true,
		`"prefix": "", "runtime_fraction": {"default_value": {"numerator": 4999, "denominator": "TEN_THOUSAND"}}`: false,
	} {
		d := mesh.Destination{Hosts: decode[*Routes](t, withMatch(match)).Hosts}
		if got := d.Select(request) != nil; got != want {
			t.Errorf("%s: matched is %v", match, got)
		}
	}
}

func TestARouteThatDoesNotForwardKeepsItsPlaceAndHasNoTarget(t *testing.T) {
	routes := decode[*Routes](t, xdstest.Routes("x", `{"match": {"prefix": "/admin"}, "direct_response": {"status": 403}}`, xdstest.To("c")))
	route := (&mesh.Destination{Hosts: routes.Hosts}).Select(&message.Head{Version: message.HTTP11, Target: "/admin"})
	if route == nil || len(route.Targets) != 0 {
		t.Errorf("got %+v", route)
	}
}

func TestRoutePolicyIsSpeltAsAnnotations(t *testing.T) {
	for action, want := range map[string]string{
		`"idle_timeout": "1s"`: "",
		`"timeout": "0s"`:      "timeout=off",
		`"timeout": "0s", "max_stream_duration": {"max_stream_duration": "1.5s"}`:                                     "timeout=1.5s",
		`"timeout": "2s", "max_stream_duration": {"max_stream_duration": "0s", "grpc_timeout_header_max": "3s"}`:      "timeout=2s",
		`"retry_policy": {"retry_on": "connect-failure,refused-stream"}`:                                              "",
		`"retry_policy": {"retry_on": "5xx"}`:                                                                         "retry-on=5xx,reset,non-idempotent retries=1",
		`"retry_policy": {"retry_on": "unavailable, retriable-4xx", "num_retries": 999}`:                              "retry-on=409,unavailable,non-idempotent retries=100",
		`"retry_policy": {"retry_on": "retriable-status-codes", "retriable_status_codes": [429], "num_retries": 0}`:   "retry-on=429,non-idempotent retries=0",
		`"hash_policy": [{"filter_state": {"key": "k"}}, {"header": {"header_name": "u"}}, {"cookie": {"name":"c"}}]`: "hash-key=header:u",
		`"hash_policy": [{"cookie": {"name": "c"}}]`:                                                                  "hash-key=cookie:c",
		`"hash_policy": [{"query_parameter": {"name": "q"}}]`:                                                         "hash-key=query:q",
		`"hash_policy": [{"header": {"header_name": ":path"}}]`:                                                       "hash-key=path",
		`"hash_policy": [{"connection_properties": {"source_ip": true}}]`:                                             "hash-key=source-ip",
	} {
		if diff := cmp.Diff(annotations(want), decode[*Routes](t, withAction(action)).Hosts[0].Routes[0].Policy.Annotations()); diff != "" {
			t.Errorf("%s: %s", action, diff)
		}
	}
}

func TestARoutesRetryPolicyReplacesItsHosts(t *testing.T) {
	routes := decode[*Routes](t, withHost(`"domains": ["*"], "retry_policy": {"retry_on": "reset", "per_try_timeout": "2s"},
		"routes": [`+xdstest.To("c")+`,`+xdstest.To("c", `"retry_policy": {}`)+`]`)).Hosts[0].Routes
	if routes[0].AttemptTimeout != 2*time.Second || len(routes[0].Policy.Annotations()) != 2 || routes[1].AttemptTimeout != 0 || len(routes[1].Policy.Annotations()) != 0 {
		t.Errorf("got %+v", routes)
	}
}

func TestHeaderChangesOfAllLevelsApplyInEnvoysOrder(t *testing.T) {
	add := func(value string) string {
		return fmt.Sprintf(`"request_headers_to_add": [{"header": {"key": "X-Level", "value": %q}}]`, value)
	}
	for innermostWins, want := range map[bool]string{false: "cluster route host all", true: "all host route cluster"} {
		in := xdstest.Object(&routev3.RouteConfiguration{}, `"name": "x"`, add("all"), fmt.Sprintf(`"most_specific_header_mutations_wins": %v,
			"virtual_hosts": [{"domains": ["*"], %s, "routes": [{"match": {"prefix": ""}, %s,
			"route": {"weighted_clusters": {"clusters": [{"name": "a", "weight": 1, %s}, {"name": "unused", "weight": 0}]}}}]}]`,
			innermostWins, add("host"), add("route"), add("cluster")))
		routes := decode[*Routes](t, in)
		var values []string
		for _, change := range routes.Hosts[0].Routes[0].Targets[0].Request {
			values = append(values, change.Value)
		}
		if got := strings.Join(values, " "); got != want || len(routes.Clusters) != 1 {
			t.Errorf("got %q for clusters %q, want %q", got, routes.Clusters, want)
		}
	}
}

func TestHeaderActions(t *testing.T) {
	routes := decode[*Routes](t, withHost(`"domains": ["*"], "routes": [`+xdstest.To("c")+`], "response_headers_to_remove": ["Server"],
		"response_headers_to_add": [
			{"header": {"key": "a", "value": "5%%"}, "append": false},
			{"header": {"key": "b", "value": "1"}, "append_action": "ADD_IF_ABSENT"},
			{"header": {"key": "c", "value": "1"}, "append_action": "OVERWRITE_IF_EXISTS"},
			{"header": {"key": "d"}},
			{"header": {"key": "e"}, "keep_empty_value": true}]`))
	if diff := cmp.Diff([]mesh.HeaderChange{
		{Action: mesh.RemoveHeader, Name: "server"},
		{Action: mesh.SetHeader, Name: "a", Value: "5%"},
		{Action: mesh.AddHeaderIfAbsent, Name: "b", Value: "1"},
		{Action: mesh.ReplaceHeaderIfPresent, Name: "c", Value: "1"},
		{Action: mesh.AppendHeader, Name: "e"},
	}, routes.Hosts[0].Routes[0].Targets[0].Reply); diff != "" {
		t.Error(diff)
	}
}
