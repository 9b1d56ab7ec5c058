//go:build amd64

package prefetch

import "unsafe"

// lines prefetches the cache lines of size bytes from p, unless p is nil.
//
//go:noescape
func lines(p unsafe.Pointer, size uintptr)
