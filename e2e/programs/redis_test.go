package programs

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/lab"
)

const (
	redisPort    = 6379
	sentinelPort = 26379
	// sentinelGrace is longer than Sentinel waits before it reconfigures a replica that claims to be a primary.
	sentinelGrace = 12 * time.Second
)

// startRedis turns protected mode off, as Redis's container image does.
func (h *host) startRedis(args ...string) *lab.Process {
	h.t.Helper()
	return h.serve(redisPort, append([]string{"redis-server", "--dir", h.dir, "--protected-mode", "no"}, args...)...)
}

func redis(server *host, port uint16, command string) []string {
	return append([]string{"redis-cli", "-h", server.ip(), "-p", fmt.Sprint(port)}, strings.Fields(command)...)
}

func TestSentinelLeavesAHealthyPrimaryAloneAndReplacesADeadOne(t *testing.T) {
	slow(t)
	compare(t, []string{"redis-server", "redis-cli"}, func(t *testing.T, s *setup) {
		primary, replica, sentinel, caller := s.server("primary"), s.server("replica"), s.server("sentinel"), s.client("caller")
		first := primary.startRedis()
		replica.startRedis("--replicaof", primary.ip(), fmt.Sprint(redisPort))
		caller.await("master_link_status:up", redis(replica, redisPort, "info replication")...)
		// The default of 30 s before a failover would only make the test longer.
		config := fmt.Sprintf("dir %s\nsentinel monitor main %s %d 1\nsentinel down-after-milliseconds main 5000\n", sentinel.dir, primary.ip(), redisPort)
		sentinel.serve(sentinelPort, "redis-server", sentinel.write("sentinel.conf", config), "--sentinel")

		replicas := redis(sentinel, sentinelPort, "sentinel replicas main")
		caller.await("name\n", replicas...)
		if listed := caller.run(replicas...); !strings.HasPrefix(listed, "name\n"+replica.Addr(redisPort)+"\n") {
			t.Errorf("the replica at %s is listed as %.30q", replica.ip(), listed)
		}
		writes := 0
		for start := time.Now(); time.Since(start) < sentinelGrace; time.Sleep(250 * time.Millisecond) {
			writes++
			if reply := caller.run(redis(primary, redisPort, "incr writes")...); reply != fmt.Sprint(writes) {
				t.Fatalf("write %d to the primary: %s", writes, reply)
			}
		}
		caller.await(fmt.Sprint(writes), redis(replica, redisPort, "get writes")...)

		first.Kill()
		caller.await(replica.ip()+"\n", redis(sentinel, sentinelPort, "sentinel get-master-addr-by-name main")...)
		caller.expect(fmt.Sprint(writes+1), redis(replica, redisPort, "incr writes")...)

		// The old primary comes back, and Sentinel reaches it again.
		primary.startRedis()
		caller.await("flags\nslave\n", replicas...)
	})
}
