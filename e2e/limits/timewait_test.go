package limits_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

// ping makes a connection that the client closes first, as a Redis client without a pool does, and returns the answer.
func ping(ctx context.Context, from *harness.Pod, address string) (string, error) {
	conn, err := from.DialContext(ctx, "tcp", address)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	conn.SetDeadline(time.Now().Add(harness.Patience))
	io.WriteString(conn, "*1\r\n$4\r\nPING\r\n")
	var answer string
	_, err = fmt.Fscanln(conn, &answer)
	return answer, err
}

// answerWithPeer says where the connection came from, and waits for the client to close.
func answerWithPeer(conn *net.TCPConn) {
	conn.Read(make([]byte, 64))
	fmt.Fprintln(conn, conn.RemoteAddr())
	io.Copy(io.Discard, conn)
}

// connect slows down a thousandfold once half of the kernel's range is in TIME_WAIT towards one address.
// So however many connections the sidecar makes, it must take far fewer than that from the range.
func TestShortConnectionsLeaveMostOfTheKernelsPortsFree(t *testing.T) {
	t.Parallel()
	const firstPort, ports, calls = 40000, 3000, 2000
	for name, server := range map[string]harness.PodSpec{
		"to the application": {Name: "cache", Annotations: harness.Annotations{"source-address": "pod"}},
		"to an unmeshed pod": {Name: "cache", Unmeshed: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := harness.NewWith(t, harness.Options{NoRace: true})
			pods := l.PodsOf(harness.PodSpec{Name: "caller"}, server)
			caller, cache := pods[0], pods[1]
			cache.ServeTCP(6379, answerWithPeer)
			service := l.Service(harness.ServiceSpec{Name: "cache", Ports: harness.Ports("tcp", 6379, 6379)}, cache)
			for _, pod := range pods {
				harness.Must(t, pod.Sysctl("ipv4/ip_local_port_range", fmt.Sprint(firstPort, " ", firstPort+ports-1)))
			}
			start := time.Now()
			load := harness.StartLoad(t, 4, func(ctx context.Context) (string, error) { return ping(ctx, caller, service.Addr()) })
			load.AwaitTotal(calls)
			load.StopClean()
			fromKernel := 0
			for peer := range load.Answers() {
				if netip.MustParseAddrPort(peer).Port() < firstPort+ports {
					fromKernel++
				}
			}
			// A machine that is too slow to make 100 connections a second has no use for other ports.
			if allowed := 1000 * (1 + int(time.Since(start)/(10*time.Second))); fromKernel > allowed {
				t.Errorf("%d connections took %d of the kernel's ports, want at most %d", load.Calls(), fromKernel, allowed)
			}
		})
	}
}
