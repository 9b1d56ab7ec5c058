package loop

import "sync"

// nearSpares covers one turn of a busy loop.
const nearSpares = 64

// Spares recycles objects on one loop. The zero value is ready.
type Spares[T any] struct {
	// near saves sync.Pool's atomic operations, each of which waits for the object to be wiped.
	near  [nearSpares]*T
	count int
	// The collector empties far, so that a burst leaves little behind.
	far sync.Pool
}

// Take returns an object as it was given, or a zero one.
func (s *Spares[T]) Take() *T {
	if s.count > 0 {
		s.count--
		spare := s.near[s.count]
		s.near[s.count] = nil
		return spare
	}
	if spare, ok := s.far.Get().(*T); ok {
		return spare
	}
	return new(T)
}

// Give takes an object that nothing refers to any more.
func (s *Spares[T]) Give(spare *T) {
	if s.count == len(s.near) {
		s.far.Put(spare)
		return
	}
	s.near[s.count] = spare
	s.count++
}

// SparesOf returns the loop's spares of one type, for a package that has nowhere else to keep them. It searches, so keep the result.
func SparesOf[T any](l *Loop) *Spares[T] {
	for _, kind := range l.spares {
		if spares, ok := kind.(*Spares[T]); ok {
			return spares
		}
	}
	spares := new(Spares[T])
	l.spares = append(l.spares, spares)
	return spares
}

// sparesOfAType is a *Spares[T], for some T.
type sparesOfAType interface{ isSpares() }

func (*Spares[T]) isSpares() {}
