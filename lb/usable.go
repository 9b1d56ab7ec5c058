package lb

import "time"

// HasUsable reports whether any backend is ready, and not set aside by a guard. Pick may find one even if there is
// none, since it ignores the guards in a panic and as a last resort.
func (b *Balancer) HasUsable(now time.Time) bool {
	b.settle(now)
	for _, p := range b.pools {
		if p.healthy > 0 {
			return true
		}
	}
	return false
}
