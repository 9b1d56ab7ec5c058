package detect

import (
	"strings"
	"testing"
)

var proxyHeaders = []string{
	"PROXY TCP4 192.0.2.1 192.0.2.2 40000 80\r\n",
	"PROXY TCP6 2001:db8::1 2001:DB8::2 40000 80\r\n",
	"PROXY UNKNOWN\r\n",
	proxyV2Signature + "\x21\x11\x00\x0c\xc0\x00\x02\x01\xc0\x00\x02\x02\x9c\x40\x00\x50",
	proxyV2Signature + "\x20\x00\x00\x00",
}

func TestAProxyHeaderIsFoundWhereverItIsSplit(t *testing.T) {
	for _, header := range proxyHeaders {
		input := header + "GET / HTTP/1.1\r\n"
		for n := 1; n <= len(input); n++ {
			length, partial := ProxyHeader([]byte(input[:n]))
			if whole := n >= len(header); partial == whole || whole && length != len(header) {
				t.Errorf("%q: length %d, partial %v", input[:n], length, partial)
			}
		}
	}
}

func TestOtherBytesAreNoProxyHeader(t *testing.T) {
	for _, input := range []string{
		"POST / HTTP/1.1\r\n", "PROPFIND", "\r\nGET", "PROXY / HTTP/1.1\r\n", "PROXY UNKNOWN HTTP/1.1\r\n", "PROXY TCP4 192.0.2.1\n",
		"PROXY TCP4 " + strings.Repeat("1", proxyV1MaxBytes), proxyV2Signature + "\x11\x11\x00\x00", proxyV2Signature + "\x21\x11\xff\xff",
	} {
		if length, partial := ProxyHeader([]byte(input)); length != 0 || partial {
			t.Errorf("%q: length %d, partial %v", input, length, partial)
		}
	}
}

func FuzzMoreBytesNeverChangeAProxyHeader(f *testing.F) {
	for _, header := range proxyHeaders {
		f.Add([]byte(header), []byte("more"))
	}
	f.Fuzz(func(t *testing.T, input, more []byte) {
		length, partial := ProxyHeader(input)
		if length > len(input) || partial && len(input) >= proxyV2MaxBytes {
			t.Fatalf("length %d, partial %v", length, partial)
		}
		if then, _ := ProxyHeader(append(input, more...)); !partial && then != length {
			t.Fatalf("%d became %d", length, then)
		}
	})
}
