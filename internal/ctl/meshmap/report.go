package meshmap

import (
	"net/netip"
	"slices"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

// Pod is what Kubernetes says of a pod.
type Pod struct {
	// Name and Workload are "namespace/name".
	Name, Workload string
	Node           string
	// Version is the pod's version label, and Revision the hash of its template.
	Version, Revision string
	Addresses         []netip.Addr
	Meshed            bool
}

// Report is a pod and what its sidecar said. An unmeshed pod has neither an Answer nor an Err.
type Report struct {
	Pod
	Answer *Answer
	Err    error
}

// Answer is what one sidecar said.
type Answer struct {
	api.Overview
	// older is set for a sidecar that has no /overview.
	older *olderAnswer
}

// olderAnswer has figures for each destination, and none for each backend.
type olderAnswer struct {
	outbound     []api.Traffic
	destinations []api.Destination
}

// OlderAnswer makes the most of a sidecar that has no /overview.
func OlderAnswer(status api.Status, endpoints api.Endpoints) *Answer {
	isOutbound := func(t api.Traffic) bool { return t.Direction == string(report.Outbound) }
	isInbound := func(t api.Traffic) bool { return !isOutbound(t) }
	return &Answer{
		Overview: api.Overview{
			Version: status.Version, Now: status.Now, Pod: status.Pod, Findings: status.Findings,
			Edges:   api.WithState(nil, endpoints.Destinations),
			Inbound: slices.DeleteFunc(slices.Clone(status.Traffic), isOutbound),
		},
		older: &olderAnswer{outbound: slices.DeleteFunc(slices.Clone(status.Traffic), isInbound), destinations: endpoints.Destinations},
	}
}

func (r *Report) sidecarVersion() string {
	if r.Answer == nil {
		return ""
	}
	return r.Answer.Version
}
