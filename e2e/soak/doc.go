// Package soak runs the same checked traffic through a meshed and an unmeshed copy of one system for a long
// time, under one seeded schedule of faults, and compares what each loses. It wants the machine to itself, so
// it is behind a build tag: use `make soak`.
package soak
