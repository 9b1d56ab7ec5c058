// Package limits_test pushes real sidecars to their limits while an ordinary client goes on calling.
package limits_test

import (
	"bytes"
	"fmt"
	"os"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

func TestMain(m *testing.M) {
	if os.Getenv(echoVariable) != "" {
		runEchoServer()
	}
	harness.Main(m)
}

// pair is a caller and a backend, both meshed. The Service has an ordinary port and one for the test to serve.
type pair struct {
	caller, backend    *harness.Pod
	ordinary, scripted *harness.Service
}

const scriptedPort = 9090

// newLimitedPair gives each sidecar a container with the memory limit.
func newLimitedPair(t *testing.T) pair { return newPairWithin(t, memoryLimit) }

// goMemoryLimit is what the webhook sets for a container with that limit.
func goMemoryLimit(limit int64) string { return fmt.Sprintf("GOMEMLIMIT=%dMiB", limit>>20*80/100) }

func newPairWithin(t *testing.T, limit int64) pair {
	limited := func(name string) harness.PodSpec {
		return harness.PodSpec{Name: name, SidecarEnv: []string{goMemoryLimit(limit)}, SidecarCgroup: newContainer(t, name, limit).dir}
	}
	return newPair(t, limited("caller"), limited("web"))
}

func newPair(t *testing.T, caller, backend harness.PodSpec) pair {
	l := harness.NewWith(t, harness.Options{NoRace: true})
	pods := l.PodsOf(caller, backend)
	p := pair{caller: pods[0], backend: pods[1]}
	p.backend.ServeWeb(8080)
	p.ordinary = l.Service(harness.ServiceSpec{Name: "web", Ports: harness.Ports("http", 80, 8080)}, p.backend)
	p.scripted = l.Service(harness.ServiceSpec{Name: "scripted", Ports: harness.Ports("http", 80, scriptedPort)}, p.backend)
	return p
}

func (p pair) checkOrdinaryCalls(t *testing.T) {
	t.Helper()
	harness.Count(t, 20, p.caller.HTTP1Caller(p.ordinary.URL("/")))
	harness.Count(t, 20, p.caller.HTTP2Caller(p.ordinary.URL("/")))
}

// frames builds what an HTTP/2 client sends, to be written in one go.
type frames struct {
	*http2.Framer
	bytes.Buffer
}

func newFrames(settings ...http2.Setting) *frames {
	f := &frames{}
	f.Framer = http2.NewFramer(&f.Buffer, nil)
	f.WriteString(http2.ClientPreface)
	f.WriteSettings(settings...)
	return f
}

// getBlock is a request's header block that can be sent any number of times.
func getBlock(more ...hpack.HeaderField) []byte {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for _, field := range append([]hpack.HeaderField{{Name: ":method", Value: "GET"}, {Name: ":scheme", Value: "http"}, {Name: ":path", Value: "/"}}, more...) {
		encoder.WriteField(field)
	}
	return block.Bytes()
}

func (f *frames) get(stream uint32, block []byte, whole bool) {
	f.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: block, EndStream: true, EndHeaders: whole})
}
