package inspect

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/ctl/figure"
)

func describeShed(shed *api.Shed) string {
	if len(shed.Limits) == 0 {
		return "auto; no port is overloaded"
	}
	var ports []string
	for _, limit := range shed.Limits {
		ports = append(ports, fmt.Sprintf("port %d is overloaded, and limited to a backlog of %d", limit.Port, limit.Limit))
	}
	return "auto; " + strings.Join(ports, "; ")
}

// hedges lists the destinations to which requests have been hedged.
func (s *printer) hedges(status api.Status) {
	hedged := slices.DeleteFunc(slices.Clone(status.Traffic), func(t api.Traffic) bool { return t.Hedges == 0 })
	if len(hedged) == 0 {
		return
	}
	s.gap()
	s.row("HEDGED DESTINATION", "HEDGES", "OF REQUESTS", "WON")
	for _, t := range hedged {
		s.row(t.Destination, strconv.FormatUint(t.Hedges, 10), figure.Percent(float64(t.Hedges)/float64(t.Requests)), strconv.FormatUint(t.HedgesWon, 10))
	}
}
