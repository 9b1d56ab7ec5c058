package lb

import (
	"net/netip"
	"time"
)

// Algorithm is the rule that picks one backend from the window.
type Algorithm uint8

// The algorithms.
const (
	P2C Algorithm = iota
	LeastRequest
	RoundRobin
	Random
	Weighted
	Hash
)

// Subsetting is the rule that picks a caller's window from all backends.
type Subsetting uint8

// The subsetting rules.
const (
	Aperture Subsetting = iota
	Rounds
	Rendezvous
)

// Ring is the layout of the consistent-hash ring.
type Ring uint8

// The ring layouts, named for the proxies that they agree with.
const (
	SkipperRing Ring = iota
	EnvoyRing
)

// Config says how one destination is balanced. A zero number turns its feature off.
type Config struct {
	Algorithm  Algorithm
	Subsetting Subsetting
	// Window is the least number of backends that a caller uses.
	Window int
	// HandBack lets a busy backend return a request.
	HandBack bool

	Ring Ring
	// MinRingSize is the least number of points on an EnvoyRing; zero means 1024.
	MinRingSize int
	// HashLoadFactor bounds a hashed backend's load, as a multiple of the mean.
	HashLoadFactor float64

	SlowStart time.Duration
	// EjectAfter is the number of consecutive failures that ejects a backend.
	EjectAfter int
	// EjectFor is the length of a first ejection; zero means 30 s.
	EjectFor time.Duration
	// PanicThreshold is the usable share of backends below which health verdicts are ignored.
	PanicThreshold float64
	// RetryBudget is the share of traffic that retries may add.
	RetryBudget float64
	PreferZone  bool
}

// Health is what service discovery says of a backend.
type Health uint8

// The states of health.
const (
	Healthy Health = iota
	// Degraded backends take what the healthy ones cannot.
	Degraded
	// Terminating backends still serve, and are the last resort.
	Terminating
	// Unhealthy backends count in totals and serve only in a panic.
	Unhealthy
)

// Backend is one place that a request can go.
type Backend struct {
	// ID tells backends apart across updates, also when an address is reused.
	ID      string
	Address netip.AddrPort
	// Weight is the backend's relative share; zero counts as one.
	Weight uint32
	// Priority is the failover level; zero is tried first.
	Priority uint32
	Zone     string
	Health   Health
	// ReadySince starts slow start; the zero time means unknown.
	ReadySince time.Time
}

// Caller places one caller among the replicas of its workload.
type Caller struct {
	// ID is unique to this caller.
	ID       string
	Workload string
	// Index is the caller's place, from zero, among the workload's Replicas. Zero Replicas means unknown.
	Index, Replicas int
	Zone            string
	// ZoneReplicas counts the workload's replicas by zone.
	ZoneReplicas map[string]int
}
