package h2

import "iter"

const (
	fewestSlots = 4
	mostSlots   = 256
)

// streamTable finds a connection's open streams by ID. IDs only rise, so the recent streams, which get nearly
// all frames, fit a ring with no hashing. A stream moves to a map when a later one needs its slot.
type streamTable struct {
	// ring has a length that is a power of two.
	ring      []*Stream
	displaced map[uint32]*Stream
	count     int
}

func newStreamTable() streamTable { return streamTable{ring: make([]*Stream, fewestSlots)} }

func (t *streamTable) slot(id uint32) **Stream { return &t.ring[int(id/2)&(len(t.ring)-1)] }

func (t *streamTable) get(id uint32) *Stream {
	if s := *t.slot(id); s != nil && s.id == id {
		return s
	}
	return t.displaced[id]
}

func (t *streamTable) add(s *Stream) {
	t.count++
	if 2*t.count > len(t.ring) && len(t.ring) < mostSlots {
		t.grow()
	}
	slot := t.slot(s.id)
	if older := *slot; older != nil {
		if t.displaced == nil {
			t.displaced = map[uint32]*Stream{}
		}
		t.displaced[older.id] = older
	}
	*slot = s
}

// grow doubles the ring. Streams that had different slots still do.
func (t *streamTable) grow() {
	old := t.ring
	t.ring = make([]*Stream, 2*len(old))
	for _, s := range old {
		if s != nil {
			*t.slot(s.id) = s
		}
	}
}

func (t *streamTable) remove(s *Stream) {
	t.count--
	if slot := t.slot(s.id); *slot == s {
		*slot = nil
	} else {
		delete(t.displaced, s.id)
	}
}

// all yields every stream. Streams may be removed meanwhile, but not added.
func (t *streamTable) all() iter.Seq[*Stream] {
	return func(yield func(*Stream) bool) {
		for _, s := range t.displaced {
			if !yield(s) {
				return
			}
		}
		for _, s := range t.ring {
			if s != nil && !yield(s) {
				return
			}
		}
	}
}
