package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/lb"
)

// Fault is the kind of a failed attempt: an error of the sidecar's, or else the application's gRPC or HTTP status.
type Fault struct {
	reason     failure.Reason
	grpcStatus uint8
	status     uint16
}

// NewFault takes a negative grpcStatus for none.
func NewFault(reason failure.Reason, status, grpcStatus int) Fault {
	switch {
	case reason != failure.None:
		return Fault{reason: reason}
	case grpcStatus > 0:
		return Fault{grpcStatus: uint8(failure.KnownGRPCStatus(grpcStatus))}
	}
	return Fault{status: uint16(status)}
}

func (f Fault) String() string {
	switch {
	case f.reason != failure.None:
		return f.reason.String()
	case f.grpcStatus > 0:
		return "gRPC " + failure.GRPCStatusName(int(f.grpcStatus))
	}
	return fmt.Sprint("status ", f.status)
}

// Ejection is the balancer's verdict on a backend, with the failures that led to it.
type Ejection struct {
	lb.Ejection
	// Faults holds at most the last hundred of them.
	Faults []Fault
}

// String gives the rule and the failures, as in "5 failures in a row: 4 × status 500, 1 × timeout".
func (e Ejection) String() string {
	var rule string
	switch {
	case e.Rule == lb.EjectedAsOutlier:
		rule = fmt.Sprintf("%d of its last %d attempts failed, far more than its peers'", e.Failures, e.Attempts)
	case e.Rule == lb.EjectedOnProbation:
		rule = "it failed again after an ejection"
	case e.Failures == 1:
		rule = "1 failure"
	default:
		rule = fmt.Sprintf("%d failures in a row", e.Failures)
	}
	counts := map[string]int{}
	for _, fault := range e.Faults {
		counts[fault.String()]++
	}
	kinds := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
	for i, kind := range kinds {
		kinds[i] = fmt.Sprintf("%d × %s", counts[kind], kind)
	}
	return rule + ": " + strings.Join(kinds, ", ")
}
