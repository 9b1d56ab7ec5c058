package inject

import "time"

const (
	leastTokenSeconds = int64(time.Hour / time.Second)
	// mostTokenSeconds is the most that the API server accepts.
	mostTokenSeconds = 1 << 32
	// The kubelet replaces a token when a fifth of its lifetime is left, or when it is a day old.
	tokenRefreshDivisor = 5
	tokenRefreshSeconds = int64(24 * time.Hour / time.Second)
	// tokenMarginSeconds allows for a kubelet that is late in doing so.
	tokenMarginSeconds = int64(10 * time.Minute / time.Second)
)

// tokenSeconds returns the lifetime of a pod's token. The kubelet stops replacing tokens once a pod is terminating,
// so even a token that is just due for replacement has to last through the grace period.
func tokenSeconds(pod *Pod) int64 {
	var grace int64
	if stated := pod.Spec.TerminationGracePeriodSeconds; stated != nil {
		grace = min(max(*stated, 0), mostTokenSeconds)
	}
	needed := grace + tokenMarginSeconds
	lifetime := min(tokenRefreshDivisor*needed, tokenRefreshSeconds+needed)
	return min(max(lifetime, leastTokenSeconds), mostTokenSeconds)
}
