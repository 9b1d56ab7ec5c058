package outbound

import (
	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/downstream"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/route"
)

// destination is a dialled address, with this loop's connections to it.
type destination struct {
	*route.Destination
	server *Server
	conns  map[*conn]struct{}
	// waiting holds the connections that wait for the control plane to say what the address is.
	waiting []*conn
}

// admit starts to serve a connection, or makes it wait.
func (d *destination) admit(c *conn) {
	s := d.server
	c.wait.Stop()
	if c.Closed() {
		return
	}
	switch handling, until := d.Handling(c.Accepted); handling {
	case report.Waiting:
		d.waiting = append(d.waiting, c)
		s.loop.After(&c.wait, until.Sub(s.loop.Now()), d.reviewWaiting)
	case report.PassedThrough:
		c.passthrough = report.Passthrough
		if d.InCluster() {
			c.passthrough = report.PassthroughUnknown
		}
		c.ServeTCP()
	case report.Refused:
		c.refusal = failure.UnknownAddress
		if s.pod.Self == nil {
			c.refusal = failure.NotReady
		}
		// The protocol is still detected, so that an HTTP client can be told why.
		c.Retire()
		c.Sniff(downstream.ExpectAnything, clientSilence)
	case report.Proxied:
		c.serve(d.Config.Protocol)
	}
}

func (d *destination) reviewWaiting() {
	waiting := d.waiting
	d.waiting = nil
	for _, c := range waiting {
		d.admit(c)
	}
}

var errTurnedOutMeshed = failure.Failure{Reason: failure.MTLSRequired, Detail: "the address turned out to be meshed"}

func (d *destination) update(config *mesh.Destination) {
	ownerGone := d.Update(config)
	meshed := d.Meshed()
	for c := range d.conns {
		if c.passthrough != "" && meshed {
			c.Socket.Fail(errTurnedOutMeshed)
		} else if ownerGone && c.SpeaksHTTP() {
			c.Shutdown() // so that the application resolves the name again
		}
	}
	d.reviewWaiting()
}
