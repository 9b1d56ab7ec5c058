package protocols

import (
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

// sidecars returns the path's pods that have one.
func (p path) sidecars() (pods []*harness.Pod) {
	for _, pod := range []*harness.Pod{p.caller, p.backend} {
		if pod.Sidecar != nil {
			pods = append(pods, pod)
		}
	}
	return pods
}

func TestARequestThatItsClientAbandonsRunsOnceAndBlamesNobody(t *testing.T) {
	const requests = 10
	onEveryPath(t, "http", func(t *testing.T, p path) {
		var runs atomic.Int32
		started := make(chan struct{}, 3*requests)
		p.serveRequests(func(w wire, request *http.Request) bool {
			if request.Method == http.MethodGet {
				w.answer("")
				return true
			}
			runs.Add(1)
			started <- struct{}{}
			io.Copy(io.Discard, w) // as nginx and Node do, it hangs up at the client's FIN
			return false
		})
		for range requests {
			w := p.dial()
			w.send("GET / HTTP/1.1\nHost: x\n\n") // so that the next request meets a connection that was used before
			w.expect(t, 200)
			w.send("DELETE /slow HTTP/1.1\nHost: x\n\n")
			receive(t, "the request to start", started)
			w.CloseWrite()
			reply, _ := io.ReadAll(w)
			equal(t, "reply", string(reply), "")
		}
		equal(t, "runs", runs.Load(), requests)
		for _, pod := range p.sidecars() {
			destination := fmt.Sprintf(`destination="default/%s:80"`, p.name)
			if pod == p.backend && p.undeclared() {
				destination = `destination="other"`
			} else if pod == p.backend {
				destination = fmt.Sprintf(`destination="%d"`, p.port)
			}
			harness.Eventually(t, func() error {
				if got := pod.Metrics().Sum("outrigger_errors_total", destination, `reason="client-gone"`); got != requests {
					return fmt.Errorf("%s counts %v as client-gone", pod.Name, got)
				}
				return nil
			})
		}
		if p.caller.Sidecar != nil {
			equal(t, "failures of the backend", p.caller.Explain(p.service.Addr()).Destination.Clusters[0].Backends[0].Failures, 0)
		}
	})
}
