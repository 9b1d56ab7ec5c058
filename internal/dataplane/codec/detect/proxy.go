package detect

import (
	"bytes"
	"encoding/binary"
	"regexp"
)

// The PROXY protocol lets a load balancer name its client in a header that precedes all else on a connection.
// Version 1 is a line of text, and version 2 is binary.
const (
	proxyV1Signature = "PROXY "
	proxyV1MaxBytes  = 107

	proxyV2Signature = "\r\n\r\n\x00\r\nQUIT\n"
	// proxyV2Fixed covers the signature, the version and command, the address family, and the length of the rest.
	proxyV2Fixed = len(proxyV2Signature) + 4
	proxyV2Local = 0x20
	proxyV2Proxy = 0x21
	// proxyV2MaxBytes bounds what is kept for each connection. Addresses and the usual extensions take a few hundred.
	proxyV2MaxBytes = 4 << 10
)

// proxyV1Line has no room for anything that a server which knows no PROXY protocol could read as a request line.
var proxyV1Line = regexp.MustCompile(`^PROXY (?:TCP[46]|UNKNOWN)(?: [0-9A-Fa-f:. ]*)?\r\n$`)

// ProxyHeader returns the length of the PROXY protocol header that p starts with, or zero if there is none.
// If more bytes are needed to tell, partial is set.
func ProxyHeader(p []byte) (length int, partial bool) {
	switch {
	case mayStartWith(p, proxyV1Signature):
		end := bytes.IndexByte(p[:min(len(p), proxyV1MaxBytes)], '\n')
		if end >= 0 && proxyV1Line.Match(p[:end+1]) {
			return end + 1, false
		}
		return 0, end < 0 && len(p) < proxyV1MaxBytes
	case !mayStartWith(p, proxyV2Signature):
		return 0, false
	case len(p) < proxyV2Fixed:
		return 0, true
	}
	command := p[len(proxyV2Signature)]
	length = proxyV2Fixed + int(binary.BigEndian.Uint16(p[proxyV2Fixed-2:]))
	switch {
	case command != proxyV2Local && command != proxyV2Proxy, length > proxyV2MaxBytes:
		return 0, false
	case len(p) < length:
		return 0, true
	}
	return length, false
}

func mayStartWith(p []byte, signature string) bool {
	n := min(len(p), len(signature))
	return string(p[:n]) == signature[:n]
}
