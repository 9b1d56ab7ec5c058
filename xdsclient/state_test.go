package xdsclient

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/outrigger-mesh/outrigger/internal/testkit/xdstest"
)

// storedBy returns the file that a client writes for a server that sends web to backendA.
func storedBy(t *testing.T, server *xdstest.Server, options Options) []byte {
	t.Helper()
	server.Set(xdstest.Service("web", web, backendA)...)
	options.StateFile = filepath.Join(t.TempDir(), "configuration")
	r := startWith(t, options, probeAfter)
	r.watch(web)
	var content []byte
	r.eventually("the address is stored", func() bool {
		content, _ = os.ReadFile(options.StateFile)
		return bytes.Contains(content, []byte(web))
	})
	return content
}

func TestAClientStartsFromItsFileWhenTheServerIsSilent(t *testing.T) {
	xdstest.InBothVariants(t, func(t *testing.T, features string) {
		gate := &gatedListener{Listener: listen(t, "127.0.0.1:0")}
		server := xdstest.Serve(t, gate)
		options := Options{Bootstrap: writeFile(t, xdstest.Bootstrap(server.Address, features)), Pod: "shop/caller"}
		options.StateFile = writeFile(t, string(storedBy(t, server, options)))

		open := gate.shut(t)
		server.Set(xdstest.Service("other", "10.96.0.8:80", backendB)...)
		r := startWith(t, options, probeAfter)
		r.await(web, backendA)
		r.eventually("ready, from the file", func() bool { return r.Status().NotReady == "" && r.Status().Restored })

		open()
		r.await(web, "unowned")
		r.eventually("no longer from the file", func() bool { return !r.Status().Restored })
	})
}

// gatedListener holds new connections back while it is shut, as a paused server does.
type gatedListener struct {
	net.Listener
	gate sync.RWMutex
}

func (l *gatedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	l.gate.RLock()
	defer l.gate.RUnlock()
	return conn, err
}

func (l *gatedListener) shut(t *testing.T) (open func()) {
	l.gate.Lock()
	open = sync.OnceFunc(l.gate.Unlock)
	t.Cleanup(open)
	return open
}

func TestAFileThatCannotBeUsedIsIgnoredWithALogLine(t *testing.T) {
	t.Parallel()
	server := serve(t)
	options := Options{Bootstrap: writeFile(t, xdstest.Bootstrap(server.Address, "")), Pod: "shop/caller"}
	good := string(storedBy(t, server, options))
	server.Stop()
	for _, test := range []struct{ pod, content, logged string }{
		{"shop/caller", good[:len(good)/2], "is damaged"},
		{"shop/caller", "", "is damaged"},
		{"shop/caller", strings.Replace(good, " 1 ", " 2 ", 1), `has version "2"`},
		{"shop/another", good, `sent to "shop/caller"`},
	} {
		core, logs := observer.New(zap.WarnLevel)
		options.Log, options.Pod, options.StateFile = zap.New(core), test.pod, writeFile(t, test.content)
		r := startWith(t, options, probeAfter)
		r.eventually("the server is given up", func() bool { return r.Status().LastError != "" })
		lines := logs.FilterMessage("ignoring the stored configuration").All()
		if len(lines) != 1 || !strings.Contains(fmt.Sprint(lines[0].ContextMap()), test.logged) || r.Status().NotReady == "" {
			t.Errorf("want %q; the log has %v, and the status is %+v", test.logged, logs.All(), r.Status())
		}
	}
}
