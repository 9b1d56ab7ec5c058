package inbound

import (
	"bytes"
	"fmt"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/downstream"
)

// This file is about ports that are declared as HTTP. The application may trust outrigger-client-id there,
// so no request may reach it unparsed.

// protocol is the port's declared one. A rule on methods or paths that this caller is under counts as declaring HTTP.
func (c *conn) protocol() mesh.Protocol {
	if c.port.Protocol == mesh.Undeclared && c.grant().NeedsHTTP() {
		return mesh.HTTP
	}
	return c.port.Protocol
}

// willParse reports whether a request is a TCP stream whose bytes are going to be parsed as HTTP.
func (c *conn) willParse(head *message.Head) bool {
	return head.Version == message.Opaque && !head.Terms.Probe && c.private == nil && c.mustParseTCP()
}

func (c *conn) sniffForHTTP() {
	c.screened = c.protocol() == mesh.Mixed
	if c.screened {
		c.Sniff(downstream.ExpectMixed, c.silence())
	} else {
		c.Sniff(downstream.ExpectHTTP, 0)
	}
}

// mustParseTCP reports whether a TCP stream of this connection could still hold a request.
// The streams of a link have not been looked at, however the link's own first bytes were.
func (c *conn) mustParseTCP() bool {
	return c.protocol() == mesh.HTTP || c.protocol() == mesh.Mixed && (c.Linked() || !c.screened)
}

// OnProxyHeader gives the caller connections to the application of its own, each of which starts with the header.
// The sidecar itself believes nothing that the header says.
func (c *conn) OnProxyHeader(header []byte) int {
	c.StopSniffing()
	c.private = c.server.pools.NewPrivate(c.applicationKey())
	c.private.Preamble = bytes.Clone(header)
	c.sniffForHTTP()
	return len(header)
}

func tlsOnHTTPPort(port uint16) failure.Failure {
	return failure.Failure{Reason: failure.BadRequest, Detail: fmt.Sprintf("the caller speaks TLS, but port %d is declared as HTTP; if the application speaks TLS there, "+
		`set "appProtocol: https" on each Service port that leads to it`, port)}
}
