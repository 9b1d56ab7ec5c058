package h2

import (
	"maps"
	"math/rand/v2"
	"testing"
)

func TestTheStreamTableAgreesWithAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	table, want := newStreamTable(), map[uint32]*Stream{}
	var open []*Stream
	id := uint32(1)
	for step := range 20_000 {
		// The table fills well past its ring, and empties again.
		if filling := step/2500%2 == 0; len(open) == 0 || random.IntN(4) > 0 == filling {
			id += 2 * uint32(1+random.IntN(3))
			s := &Stream{streamFields: streamFields{id: id}}
			table.add(s)
			want[id], open = s, append(open, s)
		} else {
			i := random.IntN(len(open))
			table.remove(open[i])
			delete(want, open[i].id)
			open[i], open = open[len(open)-1], open[:len(open)-1]
		}
		if probe := id - uint32(random.IntN(2000)); table.get(probe) != want[probe] || table.count != len(want) {
			t.Fatalf("step %d: stream %d is %v and the count %d, want %v and %d", step, probe, table.get(probe), table.count, want[probe], len(want))
		}
		if step%500 == 0 {
			got := map[uint32]*Stream{}
			for s := range table.all() {
				got[s.id] = s
			}
			if !maps.Equal(got, want) {
				t.Fatalf("step %d: listed %d streams, want %d", step, len(got), len(want))
			}
		}
	}
}
