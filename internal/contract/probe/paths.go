package probe

import (
	"fmt"
	"time"
)

// The port's fixed routes. The application's probes and hooks lie under PathPrefix.
const (
	ReadyPath   = "/ready"
	LivePath    = "/live"
	MetricsPath = "/metrics"
	DrainedPath = "/drained"
	// FeaturesPath lists, one a line, what the sidecar can do that an earlier release could not.
	FeaturesPath = "/features"
	PathPrefix   = "/probes/"
)

// RoutesFeature stands for redirects, rewrites, mirrors, retry backoff and fallbacks.
const RoutesFeature = "routes"

const (
	// WithinParameter is the query parameter of DrainedPath that says how long the hook may wait.
	WithinParameter = "within"
	// DefaultDrainWait applies if that parameter is absent. It suits Kubernetes' default grace period.
	DefaultDrainWait = 30 * time.Second / graceDivisor
	// LongestDrainWait is the parameter's upper bound.
	LongestDrainWait = time.Hour

	// graceDivisor leaves the application two thirds of the pod's grace period.
	graceDivisor = 3
)

// DrainedHookPath returns the path of the waiting preStop hook for a pod with the given grace period.
func DrainedHookPath(grace time.Duration) string {
	within := min(grace/graceDivisor, LongestDrainWait).Round(time.Millisecond)
	return fmt.Sprintf("%s?%s=%v", DrainedPath, WithinParameter, within)
}
