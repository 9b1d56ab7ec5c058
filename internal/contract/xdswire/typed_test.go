package xdswire

import (
	"net/netip"
	"slices"
	"testing"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/xdswire/metadatapb"
)

func TestEmptyServicesTravelAsTypedMetadata(t *testing.T) {
	self := &mesh.Self{Pod: "a/b", UID: "u"}
	if typed := SelfMetadata(self).GetTypedFilterMetadata(); len(typed) != 0 {
		t.Errorf("with nothing to say, the typed metadata is %v", typed)
	}
	self.EmptyServices = []netip.AddrPort{netip.MustParseAddrPort("10.96.0.1:80"), netip.MustParseAddrPort("[fd00::1]:5432")}
	got, err := DecodeSelf(SelfMetadata(self))
	if err != nil || !slices.Equal(got.EmptyServices, self.EmptyServices) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestTypedMetadataThatMakesNoSenseIsRefused(t *testing.T) {
	metadata := SelfMetadata(&mesh.Self{Pod: "a/b", UID: "u"})
	if _, err := DecodeSelf(withTyped(metadata, &metadatapb.Self{EmptyServices: []string{"db:80"}})); err == nil {
		t.Error("a name was accepted for an address")
	}
	if err := readTyped(metadata, &emptypb.Empty{}); err == nil {
		t.Error("a message of another type was accepted")
	}
}
