package loop

import (
	"sync"

	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop/prefetch"
)

// freeListLocal is enough objects for one turn of a busy loop.
const freeListLocal = 256

// FreeList recycles objects on one loop. The zero value is ready.
// The package comment says when it is safe to put an object back.
type FreeList[T any] struct {
	// local serves most calls, and avoids the atomic operations of a sync.Pool.
	local [freeListLocal]*T
	count int
	// overflow holds the rest. The garbage collector empties it, so a burst leaves little behind.
	overflow sync.Pool
}

// Get returns an object as it was put back, or a new zero one.
func (f *FreeList[T]) Get() *T {
	if f.count > 0 {
		f.count--
		object := f.local[f.count]
		f.local[f.count] = nil
		if f.count > 0 {
			prefetch.Object(f.local[f.count-1]) // for the next request of this turn
		}
		return object
	}
	if object, ok := f.overflow.Get().(*T); ok {
		return object
	}
	return new(T)
}

// Put takes back an object that nothing refers to any more.
func (f *FreeList[T]) Put(object *T) {
	if f.count == len(f.local) {
		f.overflow.Put(object)
		return
	}
	f.local[f.count] = object
	f.count++
}

// FreeListOf returns the loop's free list for one type, for a package that has nowhere else to keep one.
// It searches, so keep the result.
func FreeListOf[T any](l *Loop) *FreeList[T] {
	for _, candidate := range l.freeLists {
		if list, ok := candidate.(*FreeList[T]); ok {
			return list
		}
	}
	list := new(FreeList[T])
	l.freeLists = append(l.freeLists, list)
	return list
}

// anyFreeList is a *FreeList[T], for some T.
type anyFreeList interface{ isFreeList() }

func (*FreeList[T]) isFreeList() {}
