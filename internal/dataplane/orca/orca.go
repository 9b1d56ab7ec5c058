// Package orca reads the load reports that applications attach to their replies (Open Request Cost
// Aggregation, gRFC A51), in the binary, text and JSON forms that gRPC and Envoy accept.
package orca

import (
	"encoding/base64"
	"encoding/json"
	"math"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/lb"
)

const (
	binaryField = "endpoint-load-metrics-bin"
	taggedField = "endpoint-load-metrics"
)

// The field numbers of xds.data.orca.v3.OrcaLoadReport.
const (
	cpuNumber         protowire.Number = 1
	wholeRateNumber   protowire.Number = 3
	rateNumber        protowire.Number = 6
	errorRateNumber   protowire.Number = 7
	applicationNumber protowire.Number = 9
)

// numbers has the protobuf and the JSON name of each field that is used.
var numbers = map[string]protowire.Number{
	"cpu_utilization": cpuNumber, "cpuUtilization": cpuNumber,
	"rps":            wholeRateNumber,
	"rps_fractional": rateNumber, "rpsFractional": rateNumber,
	"eps":                     errorRateNumber,
	"application_utilization": applicationNumber, "applicationUtilization": applicationNumber,
}

// values holds a report's numbers by field number.
type values [applicationNumber + 1]float64

// Parse returns the load report among a reply's headers or trailers. It reports false if there is
// none, or if it is malformed.
func Parse(fields []message.Field) (lb.LoadReport, bool) {
	var v values
	var ok bool
	if encoded, found := message.Lookup(fields, binaryField); found {
		ok = v.readBinary(encoded)
	} else if tagged, found := message.Lookup(fields, taggedField); found {
		ok = v.readTagged(tagged)
	}
	for _, x := range v {
		ok = ok && x >= 0 && !math.IsInf(x, 0)
	}
	if !ok {
		return lb.LoadReport{}, false
	}
	return lb.LoadReport{
		RequestsPerSecond: v.either(rateNumber, wholeRateNumber),
		ErrorsPerSecond:   v[errorRateNumber],
		Utilization:       v.either(applicationNumber, cpuNumber),
	}, true
}

func (v *values) either(preferred, fallback protowire.Number) float64 {
	if v[preferred] > 0 {
		return v[preferred]
	}
	return v[fallback]
}

func (v *values) readTagged(value string) bool {
	form, rest, _ := strings.Cut(strings.TrimSpace(value), " ")
	switch strings.ToUpper(form) {
	case "BIN":
		return v.readBinary(rest)
	case "TEXT":
		return v.readText(rest)
	case "JSON":
		return v.readJSON(rest)
	}
	return false
}

func (v *values) readBinary(encoded string) bool {
	wire, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(encoded), "="))
	if err != nil {
		return false
	}
	for len(wire) > 0 {
		number, kind, size := protowire.ConsumeField(wire)
		if size < 0 {
			return false
		}
		_, _, tagSize := protowire.ConsumeTag(wire)
		switch {
		case number == wholeRateNumber && kind == protowire.VarintType:
			rate, _ := protowire.ConsumeVarint(wire[tagSize:])
			v[number] = float64(rate)
		case int(number) < len(v) && kind == protowire.Fixed64Type:
			bits, _ := protowire.ConsumeFixed64(wire[tagSize:])
			v[number] = math.Float64frombits(bits)
		}
		wire = wire[size:]
	}
	return true
}

func (v *values) readText(list string) bool {
	for item := range strings.SplitSeq(list, ",") {
		if strings.TrimSpace(item) == "" {
			continue
		}
		cut := strings.LastIndexAny(item, "=:")
		if cut < 0 || !v.set(strings.TrimSpace(item[:cut]), strings.TrimSpace(item[cut+1:])) {
			return false
		}
	}
	return true
}

func (v *values) readJSON(text string) bool {
	var object map[string]json.RawMessage
	if json.Unmarshal([]byte(text), &object) != nil {
		return false
	}
	for name, raw := range object {
		// Protobuf's JSON allows a number to be quoted, and null for its default.
		if number := strings.Trim(string(raw), `"`); number != "null" && !v.set(name, number) {
			return false
		}
	}
	return true
}

// set stores a named number. Names that are not used may have any value.
func (v *values) set(name, text string) bool {
	number, used := numbers[name]
	if !used {
		return true
	}
	var err error
	v[number], err = strconv.ParseFloat(text, 64)
	return err == nil
}
