// Package link tests what two sidecars do between them: multiplexing, hand-back, and peers that die or are replaced.
package link

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
)

const httpPort, tcpPort = 8080, 2525

func TestMain(m *testing.M) { harness.Main(m) }

// strict is for backends whose every answer should prove that the link was used.
func strict(name string) harness.PodSpec {
	return harness.PodSpec{Name: name, Account: name, Annotations: harness.Annotations{"mtls": "strict"}}
}

// inTurn makes a Service that is certain to try each backend.
func inTurn(l *harness.Lab, name, protocol string, port uint16, backends ...*harness.Pod) *harness.Service {
	return l.Service(harness.ServiceSpec{
		Name: name, Ports: harness.Ports(protocol, port, port),
		Annotations: harness.Annotations{"balancer": "round-robin", "slow-start": "off"},
	}, backends...)
}

// links counts the connections that a pod has open to a backend's port.
func links(t *testing.T, caller, backend *harness.Pod, port uint16) (count int) {
	t.Helper()
	sockets, err := caller.Sockets()
	harness.Must(t, err)
	for _, socket := range sockets {
		if socket.Remote.String() == backend.Addr(port) {
			count++
		}
	}
	return count
}

func handshakes(pod *harness.Pod, result string) int {
	return int(pod.Metrics().Sum("outrigger_tls_handshakes_total", `result="`+result+`"`))
}

func handBacks(caller *harness.Pod, reason string, labels ...string) int {
	return int(caller.Metrics().Sum("outrigger_hand_backs_total", append(labels, `direction="outbound"`, `reason="`+reason+`"`)...))
}

func seenBy(t *testing.T, caller *harness.Pod, address string) (seen testapp.Seen) {
	t.Helper()
	if reply := caller.Get("http://" + address + "/seen"); json.Unmarshal([]byte(reply.Body), &seen) != nil {
		t.Fatalf("%s calling %s: %+v", caller.Name, address, reply)
	}
	return seen
}

// greeting reads the name of the TCP application that answered, and checks that it echoes.
func greeting(conn net.Conn) (string, error) {
	reader := bufio.NewReader(conn)
	name, err := reader.ReadString('\n')
	if err != nil {
		return "", fmt.Errorf("reading the greeting: %w", err)
	}
	fmt.Fprintln(conn, "HELO")
	if echoed, err := reader.ReadString('\n'); echoed != "HELO\n" {
		return "", errors.Join(fmt.Errorf("echoed %q", echoed), err)
	}
	return name[:len(name)-1], nil
}

func timedOut(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) }
