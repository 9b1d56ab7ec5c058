package pod

import (
	"cmp"
	"slices"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/shed"
)

// Limiter returns what decides which of the port's requests are shed.
func (p *Port) Limiter() *shed.Limiter {
	if p.limiter == nil {
		p.limiter = &shed.Limiter{}
	}
	return p.limiter
}

// ShedLimits returns the ports that are overloaded now, in order.
func (s *State) ShedLimits(now time.Time) (limits []report.ShedLimit) {
	for number, port := range s.ports {
		if port.limiter == nil {
			continue
		}
		if limit := port.limiter.Limit(now); limit > 0 {
			limits = append(limits, report.ShedLimit{Port: number, Limit: limit})
		}
	}
	slices.SortFunc(limits, func(a, b report.ShedLimit) int { return cmp.Compare(a.Port, b.Port) })
	return limits
}
