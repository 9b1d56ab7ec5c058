package model_test

import (
	"fmt"
	"testing"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	. "github.com/outrigger-mesh/outrigger/internal/controller/model/modeltest"
)

func TestAnAppProtocolOrAProbeBeatsANameButNeverStopsTheParsingOfHTTP(t *testing.T) {
	const (
		named    = "ports: [{name: http, containerPort: 8080}]"
		probed   = named + ", livenessProbe: {httpGet: {port: http, scheme: HTTPS}}"
		injected = named + `, env: [{name: OUTRIGGER_PROBES, value: '{"version":1,"probes":{"/probes/a":{"protocol":"https","port":8080%s}}}'}]`
	)
	for _, c := range []struct {
		container string
		services  []string
		want      mesh.Protocol
	}{
		{named, []string{"appProtocol: https"}, mesh.Mixed},
		{named, []string{"appProtocol: tcp"}, mesh.Mixed},
		{named, []string{"name: https"}, mesh.HTTP},
		{named, []string{"appProtocol: https", "appProtocol: http"}, mesh.HTTP},
		{"image: a", []string{"name: http", "appProtocol: https"}, mesh.HTTP},
		{"image: a", []string{"name: http", "name: tcp"}, mesh.HTTP},
		{"image: a", []string{"name: http, appProtocol: https"}, mesh.TCP},
		{"ports: [{name: https, containerPort: 8080}]", []string{"appProtocol: http"}, mesh.HTTP},
		{probed, []string{"name: http"}, mesh.Mixed},
		{probed, []string{"appProtocol: http"}, mesh.HTTP},
		{named + ", livenessProbe: {httpGet: {port: 9090, scheme: HTTPS}}", nil, mesh.HTTP},
		{named + ", livenessProbe: {httpGet: {port: 8080, scheme: HTTPS, host: elsewhere}}", nil, mesh.HTTP},
		{"livenessProbe: {httpGet: {port: 8080, scheme: HTTPS}}", nil, mesh.Undeclared},
		{fmt.Sprintf(injected, ""), nil, mesh.Mixed},
		{fmt.Sprintf(injected, `,"hook":true`), nil, mesh.HTTP},
	} {
		documents := []string{Edit(Pod(1), "status: {phase", "spec: {containers: [{name: a, "+c.container+"}]}, status: {phase")}
		for i, port := range c.services {
			documents = append(documents, Edit(Web, "name: web", fmt.Sprint("name: web", i), "10.96.0.1", fmt.Sprint("10.96.0.", i+1), "name: http", port))
		}
		m := Cluster(t, documents...)
		if got := self(m, 1).Ports[8080]; got != c.want {
			t.Errorf("%s with %q: the receiver gets protocol %d, want %d", c.container, c.services, got, c.want)
		}
		if got := destination(m, "10.244.0.1:8080").Protocol; c.want == mesh.Mixed && got != mesh.Undeclared {
			t.Errorf("%s with %q: a caller of the pod gets protocol %d, and will not detect it", c.container, c.services, got)
		}
	}
}
