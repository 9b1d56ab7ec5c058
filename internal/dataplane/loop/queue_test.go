package loop_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
)

func TestAQueueKeepsItsBytesInOrderAndAnEmptyOneHoldsNothing(t *testing.T) {
	source := rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	var pool loop.Pool
	var queue loop.Queue
	var want []byte
	for step := range 2000 {
		size := random.IntN(1 << random.IntN(17))
		if random.IntN(5) < 2 {
			p := make([]byte, size)
			source.Read(p)
			queue.Append(&pool, p)
			want = append(want, p...)
		} else {
			size = min(size, len(want))
			queue.Discard(&pool, size)
			want = want[size:]
		}
		if got := slices.Concat(slices.Collect(queue.Pieces())...); queue.Len() != len(want) || !bytes.Equal(got, want) {
			t.Fatalf("step %d: it holds %d bytes, counts %d, and should have %d", step, len(got), queue.Len(), len(want))
		}
		if used := pool.Used(); used < int64(len(want)) || len(want) == 0 && used != 0 {
			t.Fatalf("step %d: %d bytes are charged for %d", step, used, len(want))
		}
	}
}
