//go:build compat

package compat

import (
	"net/http"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

// A released receiver counts streams in the load that it reports, and a released caller takes any load for work.
func TestIdleStreamsDriveNoCallsAwayIfEitherSideIsNew(t *testing.T) {
	t.Parallel()
	bothWays(t, func(t *testing.T, l *harness.Lab, calling, serving *version) {
		pods := l.PodsOf(calling.pod("caller"), released.pod("other"), serving.pod("crowded"), today.pod("empty"))
		caller, other, crowded, backends := pods[0], pods[1], pods[2], pods[2:]
		for _, backend := range backends {
			backend.App.SetDelay(30 * time.Millisecond)
			backend.ServeHandler(httpPort, func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path != "/socket" {
					backend.App.ServeHTTP(w, r)
				} else if socket, err := websocket.Accept(w, r, nil); err == nil {
					socket.Read(r.Context())
					socket.CloseNow()
				}
			})
		}
		client := other.HTTP1()
		for range 50 {
			socket, _, err := websocket.Dial(t.Context(), crowded.URL(httpPort, "/socket"), &websocket.DialOptions{HTTPClient: client})
			harness.Must(t, err)
			defer socket.CloseNow()
		}
		web := l.Service(harness.ServiceSpec{
			Name: "web", Ports: harness.Ports("http", httpPort, httpPort), Annotations: harness.Annotations{"slow-start": "off"},
		}, backends...)
		caller.AwaitBackends(web.Addr(), backends...)

		load := harness.StartLoad(t, 8, caller.HTTP1Caller(web.URL("/")))
		load.Await(400)
		load.StopClean()
		answers := load.Answers()
		t.Logf("calls went %v", answers)
		if answers[crowded.Name] < load.Calls()/4 {
			t.Error("the backend with idle streams was avoided")
		}
	})
}
