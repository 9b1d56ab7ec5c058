// Package ports works out what a pod's port speaks from what Kubernetes objects declare about it. The controller
// and `outrigger check` share it, so that they agree.
package ports

import (
	"slices"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
)

// ProxyNameLabel hands a Service to something other than kube-proxy, whose meaning for its ports we cannot know.
const ProxyNameLabel = "service.kubernetes.io/service-proxy-name"

var (
	httpWords  = []string{"http", "http1", "http2", "h2c", "grpc", "ws"}
	http2Words = []string{"http2", "h2c", "grpc"}
	tlsWords   = []string{"tls", "ssl", "mtls", "https", "grpcs", "wss"}
	tcpWords   = []string{"tcp", "mysql", "postgres", "postgresql", "redis", "mongo", "mongodb", "memcached", "kafka", "amqp", "nats", "smtp", "ssh"}
)

// Source is where a declaration stands.
type Source uint8

// The sources, from the least telling to the most.
const (
	ContainerName Source = iota
	ServiceName
	AppProtocol
	HTTPSProbe
)

// Declaration is what one object says of a port. The zero value says nothing.
type Declaration struct {
	// Protocol is HTTP, TCP or Undeclared.
	Protocol mesh.Protocol
	Source   Source
	// HTTP2 is set if the word for HTTP names that version.
	HTTP2 bool
}

// Probed is what an HTTPS probe says of its port.
var Probed = Declaration{Protocol: mesh.TCP, Source: HTTPSProbe}

// OnContainer reads the name of a container's port. What we do not know is left to detection.
func OnContainer(name string) Declaration { return read(name, ContainerName) }

// OnService reads the appProtocol of a Service's or an EndpointSlice's port, and failing that its name.
func OnService(appProtocol, name string) Declaration {
	if d := read(strings.TrimPrefix(appProtocol, "kubernetes.io/"), AppProtocol); d.Protocol != mesh.Undeclared {
		return d
	}
	if d := read(name, ServiceName); d.Protocol != mesh.Undeclared {
		return d
	}
	return Declaration{}
}

func read(text string, source Source) Declaration {
	words := strings.Split(strings.ToLower(text), "-")
	d := Declaration{Source: source}
	switch {
	case slices.Contains(tcpWords, words[0]), slices.ContainsFunc(words, func(word string) bool { return slices.Contains(tlsWords, word) }):
		d.Protocol = mesh.TCP
	case slices.Contains(httpWords, words[0]):
		d.Protocol, d.HTTP2 = mesh.HTTP, slices.Contains(http2Words, words[0])
	}
	return d
}

// IsHTTP2 reports whether a port with these declarations is an HTTP port that one of them calls HTTP/2.
func IsHTTP2(declarations []Declaration) bool {
	return Resolve(declarations) == mesh.HTTP && slices.ContainsFunc(declarations, func(d Declaration) bool { return d.HTTP2 })
}

// Resolve returns the protocol of a port that has these declarations.
//
// An application may trust outrigger-client-id on any port that is declared as HTTP, so nothing makes the sidecar
// stop parsing HTTP there, and one Service never overrules another. But charts call a port "http" whatever it speaks,
// so an appProtocol or a probe that contradicts such a name lets other protocols through as well.
func Resolve(declarations []Declaration) mesh.Protocol {
	has := func(protocol mesh.Protocol, sources ...Source) bool {
		return slices.ContainsFunc(declarations, func(d Declaration) bool { return d.Protocol == protocol && slices.Contains(sources, d.Source) })
	}
	switch {
	case has(mesh.HTTP, AppProtocol):
		return mesh.HTTP
	case has(mesh.HTTP, ServiceName, ContainerName) && has(mesh.TCP, HTTPSProbe):
		return mesh.Mixed
	case has(mesh.HTTP, ServiceName):
		return mesh.HTTP
	case has(mesh.HTTP, ContainerName) && has(mesh.TCP, AppProtocol):
		return mesh.Mixed
	case has(mesh.HTTP, ContainerName):
		return mesh.HTTP
	case has(mesh.TCP, ContainerName, ServiceName, AppProtocol):
		return mesh.TCP
	}
	return mesh.Undeclared
}
