//go:build compat

package compat

import (
	"encoding/json"
	"errors"
	"net/netip"
	"slices"
	"syscall"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
)

func TestCallersAppearAsThePodUnlessInitAndSidecarAreBothNew(t *testing.T) {
	t.Parallel()
	l := newLab(t, today)
	mixed := func(name string, init, sidecar *version) harness.PodSpec {
		spec := sidecar.pod(name)
		spec.Stack, spec.Binaries.Init = harness.DualStack, init.binaries.Init
		return spec
	}
	pods := l.PodsOf(mixed("old-init", released, today), mixed("old-sidecar", today, released), mixed("new", today, today))
	oldInit, current := pods[0], pods[2]
	for _, pod := range pods {
		pod.ServeWeb(httpPort)
	}
	for _, to := range pods {
		for _, from := range slices.DeleteFunc(slices.Clone(pods), func(p *harness.Pod) bool { return p == to }) {
			for i, want := range to.IPs {
				if to == current {
					want = from.IPs[i]
				}
				var seen testapp.Seen
				reply := from.Get("http://" + netip.AddrPortFrom(to.IPs[i], httpPort).String() + "/seen")
				harness.Must(t, json.Unmarshal([]byte(reply.Body), &seen))
				if got := netip.MustParseAddrPort(seen.Remote).Addr(); got != want {
					t.Errorf("%s appears to %s as %s, want %s", from.Name, to.Name, got, want)
				}
			}
		}
	}

	status := oldInit.Status()
	missing := slices.DeleteFunc(status.Findings, func(f api.Finding) bool { return f.Code != api.RulesMissing })
	if status.SourceAddress != "pod" || len(missing) != 3 {
		t.Errorf("with the released init, status gives the source address as %q, and finds %v", status.SourceAddress, missing)
	}
	// Without the rules, a destination that is down is reset every time, as it was.
	for range 2 {
		conn, err := oldInit.DialContext(t.Context(), "tcp", current.Addr(tcpPort))
		if err == nil {
			_, err = conn.Read(make([]byte, 1))
			conn.Close()
		}
		if !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("a call to a closed port got %v", err)
		}
	}
}
