package admin

import (
	"fmt"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/sidecar/telemetry"
)

const everyRequest = "every request"

func viewRoutes(hosts []mesh.VirtualHost) []api.Route {
	var views []api.Route
	for _, host := range hosts {
		for _, route := range host.Routes {
			view := api.Route{Domains: host.Domains, Name: route.Name, Match: describeMatch(route.Match), Targets: []api.Target{}}
			total := 0.0
			for _, target := range route.Targets {
				total += float64(target.Weight)
			}
			for _, target := range route.Targets {
				share := 1 / float64(len(route.Targets))
				if total > 0 {
					share = float64(target.Weight) / total
				}
				view.Targets = append(view.Targets, api.Target{Cluster: target.Cluster.Name, Share: share})
			}
			views = append(views, view)
		}
	}
	return views
}

func describeMatch(m mesh.Match) string {
	var parts []string
	if everyPath := m.Path.Test == mesh.AnyText || m.Path.Test == mesh.Prefix && m.Path.Text == "/"; !everyPath {
		parts = append(parts, "the path "+describeText(m.Path))
	}
	for _, field := range m.Headers {
		parts = append(parts, describeField("header", field))
	}
	for _, field := range m.Query {
		parts = append(parts, describeField("query parameter", field))
	}
	if m.GRPC {
		parts = append(parts, "the call is gRPC")
	}
	if m.Sample != nil {
		parts = append(parts, "the request is in a random sample")
	}
	if len(parts) == 0 {
		return everyRequest
	}
	return "requests where " + strings.Join(parts, " and ")
}

func describeField(what string, f mesh.FieldMatch) string {
	test := describeText(f.Value)
	if telemetry.IsCredentialName(f.Name) && f.Value.Test != mesh.AnyText {
		test = "matches " + telemetry.Redacted
	}
	if f.Invert {
		return fmt.Sprintf("not (%s %s %s)", what, f.Name, test)
	}
	return fmt.Sprintf("%s %s %s", what, f.Name, test)
}

var testVerbs = map[mesh.TextTest]string{
	mesh.Exact: "is", mesh.Prefix: "starts with", mesh.Suffix: "ends with", mesh.Contains: "contains", mesh.SegmentPrefix: "is or is under",
}

func describeText(t mesh.TextMatch) string {
	switch t.Test {
	case mesh.AnyText:
		return "is present"
	case mesh.Regex:
		return "matches " + t.Pattern.String()
	case mesh.IntegerRange:
		return fmt.Sprintf("is from %d to %d", t.Low, t.High-1)
	}
	if t.IgnoreCase {
		return fmt.Sprintf("%s %q in any case", testVerbs[t.Test], t.Text)
	}
	return fmt.Sprintf("%s %q", testVerbs[t.Test], t.Text)
}
