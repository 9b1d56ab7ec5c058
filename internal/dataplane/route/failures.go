package route

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/lb"
)

// keptFaults bounds the faults that are kept for an endpoint. An outlier is judged by no more attempts than this.
const keptFaults = 100

// failureLog is what is kept of an endpoint's failures, for the admin port.
type failureLog struct {
	last     failure.Failure
	lastTime time.Time
	// lastReply is set if the latest failure was a reply of the application's.
	lastReply report.Fault
	// faults are the latest of those that count towards an ejection, the oldest first.
	faults   []report.Fault
	ejection report.Ejection
}

func (c *Cluster) failuresOf(id string) *failureLog {
	log := c.failures[id]
	if log == nil {
		log = &failureLog{}
		c.failures[id] = log
	}
	return log
}

// NoteFailure keeps an endpoint's latest failure.
func (c *Cluster) NoteFailure(e *mesh.Endpoint, why failure.Failure) {
	log := c.failuresOf(e.ID)
	log.last, log.lastReply, log.lastTime = why, report.Fault{}, c.table.Now()
}

// NoteFault keeps a failure that counts towards an ejection. Call it before the balancer hears of the failure.
func (c *Cluster) NoteFault(e *mesh.Endpoint, why failure.Failure, status, grpcStatus int) {
	c.NoteFailure(e, why)
	log, fault := c.failuresOf(e.ID), report.NewFault(why.Reason, status, grpcStatus)
	if why.Reason == failure.None {
		log.lastReply = fault
	}
	if len(log.faults) == keptFaults {
		log.faults = slices.Delete(log.faults, 0, 1)
	}
	log.faults = append(log.faults, fault)
}

// announce reports a backend's new state.
func (c *Cluster) announce(b lb.Backend, state lb.State) {
	kind, text := report.EventBackend, fmt.Sprintf("the state of %s is now %s", c.describe(b), state)
	switch state {
	case lb.StateEjected:
		kind, text = report.EventEjection, text+": "+c.noteEjection(b.ID).String()
	case lb.StateProbation:
		kind = report.EventRecovery
	default:
	}
	c.table.event(kind, cmp.Or(c.Config.Service, c.Owner.Name), text)
}

// noteEjection keeps the faults that led to an ejection. A backend can come back to the same one from another state.
func (c *Cluster) noteEjection(id string) report.Ejection {
	log := c.failuresOf(id)
	if ejection := c.Balancer.LastEjection(id); ejection != log.ejection.Ejection {
		first := max(0, len(log.faults)-ejection.Failures)
		log.ejection, log.faults = report.Ejection{Ejection: ejection, Faults: log.faults[first:]}, nil
	}
	return log.ejection
}
