package admin

import (
	"fmt"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/lb"
)

// windowReason says why a window holds more backends than its setting asks for, if it does.
func windowReason(c api.Cluster, status lb.Status) string {
	config := effectiveCall(c, "window", "balancer").Balancing
	if config.Window == 0 || c.WindowSize <= config.Window {
		return ""
	}
	if config.Algorithm == lb.Hash {
		return "The hash balancer ignores the window setting, so that every caller picks the same backend for a key."
	}
	var causes []string
	size := config.Window
	if status.Demand > size {
		size = status.Demand
		causes = append(causes, fmt.Sprintf("to match the %d requests that this pod has had open at once", size))
	}
	unusable := len(backendsWhere(c, func(b api.Backend) bool { return b.InWindow && !isUsable(b) }))
	if unusable > 0 {
		causes = append(causes, fmt.Sprintf("to make up for %d that cannot take calls", unusable))
	}
	switch {
	case c.WindowSize <= size+unusable:
	case status.Groups > 1:
		causes = append(causes, "because each zone or priority in use has a window of its own")
	case status.Subsetting != lb.Rendezvous:
		causes = append(causes, fmt.Sprintf("so that this workload's replicas load all %d backends evenly", len(c.Backends)))
	}
	return fmt.Sprintf("The window setting is a minimum. It has grown from %d to %d %s.", config.Window, c.WindowSize, strings.Join(causes, ", and "))
}
