// Package compat tests today's code against the last release: that their programs work together, that what
// the release stored still opens, and that no name which users rely on has gone. It needs git history, so it
// is behind a build tag: use `make compat`.
//
// A test of mixed releases reads like this:
//
//	l := newLab(t, released) // whose controller
//	web := l.Pod(today.pod("web"))
//	caller := l.Pod(released.pod("caller"))
//
// and bothWays runs one for each direction of call.
package compat
