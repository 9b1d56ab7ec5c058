package admin

import (
	"net/netip"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
)

func TestAnEmptyServiceIsAnEdgeOnceItIsDialledAndTheCollectorsIsInTheBackground(t *testing.T) {
	f := newFixture()
	f.cart().Clusters[0].Backends = nil
	var collector *netip.AddrPort
	s := server{Options{Edges: func(time.Time) []api.Edge { return nil }, Collector: func() *netip.AddrPort { return collector }}}
	if edges := s.viewEdges(f.state, now); len(edges) > 0 {
		t.Errorf("only explained: %+v", edges)
	}
	f.cart().Dialled = true
	if edges := s.viewEdges(f.state, now); len(edges) != 1 || edges[0].Down == nil || edges[0].Background {
		t.Errorf("dialled: %+v", edges)
	}
	collector = &cartAddress
	if edges := s.viewEdges(f.state, now); len(edges) != 1 || !edges[0].Background {
		t.Errorf("as the collector: %+v", edges)
	}
}
