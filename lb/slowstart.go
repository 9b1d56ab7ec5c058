package lb

const (
	slowStartFloor = 0.1
	// leastCapacityKept is the part of a busy Service's earlier capacity that slow start leaves in a rollout.
	leastCapacityKept = 0.85
)

// warmth is the part of its weight that slow start allows a member, by its age alone.
func (b *Balancer) warmth(m *member) float64 {
	if age := b.now - m.readyAt; age < b.config.SlowStart {
		return max(slowStartFloor, float64(age)/float64(b.config.SlowStart))
	}
	return 1
}

// slowStartRelief returns the part of the weight withheld from a window's new members that they get
// after all, because the warm ones cannot do without them. That is so when they are strained, and when
// the new members have replaced warm ones in a busy Service.
func (b *Balancer) slowStartRelief(w *window) float64 {
	relief := b.congestion.relief
	if !b.congestion.busy {
		return relief
	}
	var warmth float64
	for _, e := range w.entries {
		warmth += b.warmth(e.member) / float64(len(w.entries))
	}
	listed := len(b.members) - len(b.terminating)
	needed := leastCapacityKept * min(1, float64(b.warmPeak)/float64(listed))
	if warmth >= needed {
		return relief
	}
	return max(relief, (needed-warmth)/(1-warmth))
}
