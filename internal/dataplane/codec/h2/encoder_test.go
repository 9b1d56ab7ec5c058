package h2

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/http2/hpack"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
)

func FuzzXNetDecodesWhatIsEncoded(f *testing.F) {
	for seed := range uint64(20) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, seed uint64) {
		random := rand.New(rand.NewPCG(seed, 0))
		names := []string{"accept", "cookie", "x-a", "x-b", "www-authenticate", strings.Repeat("n", 200)}
		values := []string{"", "a", "GET", "/", "\xff\xfe", strings.Repeat("v", 127), strings.Repeat("\x01", 127), strings.Repeat("w", 5000)}
		value := func() string {
			if random.IntN(3) == 0 {
				return fmt.Sprint(random.IntN(300))
			}
			return values[random.IntN(len(values))]
		}
		dialect, reference := Standard(), hpack.NewDecoder(tableSize, nil)
		for block := range 300 {
			if random.IntN(100) == 0 {
				size := uint32(random.IntN(4) * random.IntN(2000))
				dialect.LimitTable(size)
				reference.SetAllowedMaxDynamicTableSize(size)
			}
			head := &message.Head{Status: 200 + random.IntN(7)}
			want := []hpack.HeaderField{{Name: ":status", Value: fmt.Sprint(head.Status)}}
			if random.IntN(2) == 0 {
				head = &message.Head{Method: "GET", Target: "/" + value()}
				want = []hpack.HeaderField{{Name: ":method", Value: "GET"}, {Name: ":path", Value: head.Target}}
			}
			for range random.IntN(12) {
				field := message.Field{Name: names[random.IntN(len(names))], Value: value(), Sensitive: random.IntN(6) == 0}
				head.Fields, want = append(head.Fields, field), append(want, hpack.HeaderField(field))
			}
			if got, err := reference.DecodeFull(dialect.AppendHead(nil, head)); err != nil || !slices.Equal(got, want) {
				t.Fatalf("block %d: got %.40v, %v; want %.40v", block, got, err, want)
			}
		}
	})
}

func TestARepeatedHeadTakesAByteForEachField(t *testing.T) {
	dialect := Standard()
	head := &message.Head{Method: "POST", Scheme: "http", Target: "/cart", Authority: "shop", Fields: []message.Field{{Name: "x-team", Value: "blue"}}}
	dialect.AppendHead(nil, head)
	if block := dialect.AppendHead(nil, head); len(block) != 5 {
		t.Errorf("got % x", block)
	}
}
