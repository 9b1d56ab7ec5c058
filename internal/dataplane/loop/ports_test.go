package loop

import (
	"net/netip"
	"testing"
	"time"
)

func TestOnlyAPathThatIsDialledFastTakesSparePorts(t *testing.T) {
	var ports sparePorts
	now := time.Unix(1e9, 0)
	to := netip.MustParseAddrPort("10.0.0.1:6379")
	fast, slow := path{to: to}, path{from: netip.MustParseAddr("127.0.0.2"), to: to}
	fromKernel := map[path]int{}
	dial := func(p path) {
		if !now.Before(ports.count(p, now).busyUntil) {
			fromKernel[p]++
		}
	}
	// Ten minutes at 2,000 and at 80 a second.
	for i := range 1_200_000 {
		now = now.Add(500 * time.Microsecond)
		dial(fast)
		if i%25 == 0 {
			dial(slow)
		}
	}
	if fromKernel[fast] != busyDials || fromKernel[slow] != 48_000 {
		t.Errorf("the kernel chose %d ports for the fast path and %d for the slow one", fromKernel[fast], fromKernel[slow])
	}
	now = now.Add(timeWait)
	dial(fast)
	if fromKernel[fast] != busyDials+1 || len(ports.paths) != 1 {
		t.Errorf("after a quiet minute, the fast path has had %d ports from the kernel, and %d paths are remembered", fromKernel[fast], len(ports.paths))
	}
}

func TestThePathsThatAreCountedAreBounded(t *testing.T) {
	var ports sparePorts
	for port := range uint16(2 * maxPaths) {
		ports.count(path{to: netip.AddrPortFrom(netip.IPv6Loopback(), port)}, time.Unix(1e9, 0))
	}
	if len(ports.paths) != maxPaths {
		t.Errorf("%d paths are remembered", len(ports.paths))
	}
}
