package model

import (
	"slices"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
)

var (
	httpWords = []string{"http", "http1", "http2", "h2c", "grpc", "ws"}
	tlsWords  = []string{"tls", "ssl", "mtls", "https", "grpcs", "wss"}
	tcpWords  = []string{"tcp", "mysql", "postgres", "postgresql", "redis", "mongo", "mongodb", "memcached", "kafka", "amqp", "nats", "smtp", "ssh"}
)

// declaredProtocol reads a port's appProtocol, and failing that its name. What we do not know is left to detection.
func declaredProtocol(appProtocol, name string) mesh.Protocol {
	for _, text := range []string{strings.TrimPrefix(appProtocol, "kubernetes.io/"), name} {
		words := strings.Split(strings.ToLower(text), "-")
		switch {
		case slices.Contains(tcpWords, words[0]), slices.ContainsFunc(words, func(word string) bool { return slices.Contains(tlsWords, word) }):
			return mesh.TCP
		case slices.Contains(httpWords, words[0]):
			return mesh.HTTP
		}
	}
	return mesh.Undeclared
}

// declare records a port's protocol. HTTP wins a conflict, because a receiver parses everything on an HTTP port,
// and a second Service must not be able to open a way round that.
func declare(ports map[uint16]mesh.Protocol, port uint16, protocol mesh.Protocol) {
	if port != 0 && protocol != mesh.Undeclared && ports[port] != mesh.HTTP {
		ports[port] = protocol
	}
}
