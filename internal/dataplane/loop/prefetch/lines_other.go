//go:build !amd64

package prefetch

import "unsafe"

// lines does nothing where its gain has not been measured.
func lines(unsafe.Pointer, uintptr) {}
