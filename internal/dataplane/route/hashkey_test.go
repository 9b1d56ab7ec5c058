package route

import (
	"net/netip"
	"testing"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
)

func TestAHashKeyMayNameAPseudoHeader(t *testing.T) {
	head := &message.Head{Version: message.HTTP11, Method: "PUT", Target: "/a?b", Fields: []message.Field{{Name: "Host", Value: "web"}}}
	for name, want := range map[string]string{":authority": "web", ":method": "PUT", ":path": "/a?b", ":scheme": "http", "absent": ""} {
		if got, found := hashKey(policy.HashKey{Source: policy.HashHeader, Name: name}, head, netip.Addr{}); got != want || found != (want != "") {
			t.Errorf("%s gives %q, %t; want %q", name, got, found, want)
		}
	}
}
