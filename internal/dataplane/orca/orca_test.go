package orca

import (
	"encoding/base64"
	"testing"

	orcapb "github.com/cncf/xds/go/xds/data/orca/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/lb"
)

func field(name, value string) []message.Field {
	return []message.Field{{Name: "date", Value: "today"}, {Name: name, Value: value}}
}

func TestEveryFormGivesTheSameReport(t *testing.T) {
	sent := &orcapb.OrcaLoadReport{
		CpuUtilization: 0.9, MemUtilization: 0.3, ApplicationUtilization: 0.5, RpsFractional: 120.5, Eps: 2,
		NamedMetrics: map[string]float64{"queue": -7},
	}
	wire, err := proto.Marshal(sent)
	if err != nil {
		t.Fatal(err)
	}
	padded := base64.StdEncoding.EncodeToString(wire)
	want := lb.LoadReport{RequestsPerSecond: 120.5, ErrorsPerSecond: 2, Utilization: 0.5}
	for _, fields := range [][]message.Field{
		field(binaryField, padded),
		field(binaryField, base64.RawStdEncoding.EncodeToString(wire)),
		field("Endpoint-Load-Metrics", "BIN "+padded),
		field(taggedField, "JSON "+protojson.MarshalOptions{}.Format(sent)),
		field(taggedField, "JSON "+protojson.MarshalOptions{UseProtoNames: true, EmitUnpopulated: true}.Format(sent)),
		field(taggedField, "TEXT cpu_utilization=0.9, application_utilization = 0.5,rps_fractional:120.5, eps=2, named_metrics.a:b=1,"),
	} {
		if got, ok := Parse(fields); !ok || got != want {
			t.Errorf("%v gave %+v, %v", fields[1], got, ok)
		}
	}
}

func TestCPUAndWholeRateStandIn(t *testing.T) {
	// Field 1 is the double 0.25, and field 3 the varint 40.
	for _, value := range []string{"BIN CQAAAAAAANA/GCg=", `JSON {"cpuUtilization": 0.25, "rps": "40", "eps": null}`} {
		if got, ok := Parse(field(taggedField, value)); !ok || got != (lb.LoadReport{RequestsPerSecond: 40, Utilization: 0.25}) {
			t.Errorf("%s gave %+v, %v", value, got, ok)
		}
	}
}

func TestMalformedReportIsIgnored(t *testing.T) {
	for _, value := range []string{
		"", "eps=1", "XML <eps/>", "BIN !", "BIN CQAA", "TEXT eps", "TEXT eps=many", "TEXT eps=-1",
		"TEXT eps=NaN", "TEXT eps=Inf", "JSON [", `JSON {"eps": {}}`,
	} {
		if got, ok := Parse(field(taggedField, value)); ok {
			t.Errorf("%q gave %+v", value, got)
		}
	}
}

func TestReplyWithoutReportCostsNoAllocation(t *testing.T) {
	fields := field("server", "web")
	if got := testing.AllocsPerRun(10, func() {
		if _, ok := Parse(fields); ok {
			t.Error("found a report")
		}
	}); got != 0 {
		t.Errorf("%v allocations", got)
	}
}
