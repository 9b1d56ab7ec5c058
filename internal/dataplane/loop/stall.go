package loop

import (
	"container/list"
	"time"
)

// sharedGrace is how long a connection that many requests share must have been stalled to be evicted before others.
const sharedGrace = 5 * time.Second

// Evictable holds bytes for a peer that is not taking them.
type Evictable interface {
	// Evict gives up on the peer and frees the bytes.
	Evict()
}

// Stall is a holder's place in the eviction queue, which is ordered by the time of last progress.
// The zero value is not in the queue.
type Stall struct {
	place  *list.Element
	shared bool
}

type stalled struct {
	stall  *Stall
	holder Evictable
	since  time.Time
}

// Stalled puts holder at the back of the eviction queue. Call it again whenever the peer takes some bytes.
func (l *Loop) Stalled(s *Stall, holder Evictable) {
	if s.place != nil {
		s.place.Value.(*stalled).since = l.now
		l.stalls.MoveToBack(s.place)
		return
	}
	s.place = l.stalls.PushBack(&stalled{s, holder, l.now})
}

func (l *Loop) evictFirst(s *Stall, holder Evictable) {
	l.Stalled(s, holder)
	l.stalls.MoveToFront(s.place)
}

// Unstalled takes a holder out of the eviction queue.
func (l *Loop) Unstalled(s *Stall) {
	if s.place != nil {
		l.stalls.Remove(s.place)
		s.place = nil
	}
}

// MarkShared says that many requests use the socket. Such a socket has output waiting whenever it is
// busy, so it is evicted last unless it has really stopped.
func (s *Socket) MarkShared() { s.out.stall.shared, s.in.stall.shared = true, true }

func (l *Loop) evict(victim *stalled) {
	l.Unstalled(victim.stall)
	if l.options.OnEvict != nil {
		l.options.OnEvict()
	}
	l.guard(victim.holder.Evict)
}

// dueForEviction returns the holder that has made no progress for longest, if the budget is exceeded.
// Refusing new work instead would let stalled streams shut out the healthy ones.
func (l *Loop) dueForEviction() *stalled {
	if l.stalls.Len() == 0 || l.budgetUsed() <= l.Buffers.budget {
		return nil
	}
	for place := l.stalls.Front(); place != nil; place = place.Next() {
		if s := place.Value.(*stalled); !s.stall.shared || l.now.Sub(s.since) > sharedGrace {
			return s
		}
	}
	if l.BufferedBytes() <= l.Buffers.budget {
		return nil // estimates alone are no reason to end all the requests of a connection that is moving
	}
	return l.stalls.Front().Value.(*stalled)
}
