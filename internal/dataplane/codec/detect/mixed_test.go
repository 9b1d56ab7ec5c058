package detect

import (
	"strings"
	"testing"
)

func TestOnAMixedPortNoPartOfAnOddRequestPassesAsAnotherProtocol(t *testing.T) {
	for _, input := range []string{
		"GET / HTTP/1.2\r\n", "POST\t/\thttp/1.1 \r\n", "GET\r/ HTTP/1.1\r\n", "GET /\r\n", "PURGE key HTTP/1.1\n", " GET / HTTP/1.1\r\n",
		strings.Repeat("\r\n", 10) + "GET / HTTP/1.1\r\n", "PUT " + strings.Repeat("a", maxLine), "proxy  TCP4 a b\n", proxyV2Signature,
	} {
		n := 1
		for n < len(input) && !ClassifyMixed([]byte(input[:n])).Final() {
			n++
		}
		if first, whole := ClassifyMixed([]byte(input[:n])), ClassifyMixed([]byte(input)); first != HTTP1 || whole != HTTP1 {
			t.Errorf("%.40q: got %d after %d bytes, and %d for all", input, first, n, whole)
		}
	}
}

func TestOnAMixedPortOtherProtocolsPass(t *testing.T) {
	for input, want := range map[string]Verdict{
		clientHello("h2", "http/1.1"):      TLS,
		"*1\r\n$4\r\nPING\r\n":             Other,
		"SSH-2.0-OpenSSH_9.2 Debian\r\n":   Other,
		"\x00\x00\x00\x08\x04\xd2\x16\x2f": Other,
		`{"jsonrpc":"2.0"}`:                Other,
	} {
		if got := ClassifyMixed([]byte(input)); got != want {
			t.Errorf("%.40q: got %d, want %d", input, got, want)
		}
	}
}
