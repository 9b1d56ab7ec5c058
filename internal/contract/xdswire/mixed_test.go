package xdswire

import (
	"maps"
	"testing"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
)

func TestAMixedPortIsHTTPToASidecarThatKnowsNoMixedPorts(t *testing.T) {
	sent := &mesh.Self{Pod: "shop/web", UID: "1", Ports: map[uint16]mesh.Protocol{80: mesh.HTTP, 443: mesh.Mixed, 5432: mesh.TCP}}
	metadata := SelfMetadata(sent)
	if got, err := DecodeSelf(metadata); err != nil || !maps.Equal(got.Ports, sent.Ports) {
		t.Errorf("got %+v, %v", got, err)
	}
	metadata.TypedFilterMetadata = nil
	if got, err := DecodeSelf(metadata); err != nil || got.Ports[443] != mesh.HTTP {
		t.Errorf("from the released keys alone: got %+v, %v", got, err)
	}
}
