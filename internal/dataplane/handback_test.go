package dataplane_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
)

// fate is what a backend does with a request.
type fate string

const (
	serves       fate = "serves"
	drains       fate = "drains"
	notListening fate = "is not listening"
	anotherPod   fate = "is another pod"
	gone         fate = "has no sidecar any more"
	crashes      fate = "crashes after reading"
)

// scoped gives one run of a property clean-ups of its own.
type scoped struct {
	testing.TB
	run *rapid.T
}

func (s scoped) Cleanup(f func()) { s.run.Cleanup(f) }

// It is not parallel, so that no other test can take a port that it has just closed.
func TestAPostRunsAtMostOnceAndFailsOnlyIfItMustWhateverTheBackendsDo(t *testing.T) {
	rapid.Check(t, func(run *rapid.T) {
		fates := rapid.SliceOfN(rapid.SampledFrom([]fate{serves, drains, notListening, anotherPod, gone, crashes}), 1, 4).Draw(run, "fates")
		size := rapid.SampledFrom([]int{0, 1000, 65535, 65536, 65537, 400_000}).Draw(run, "size")
		version2, chunked := rapid.Bool().Draw(run, "HTTP/2"), rapid.Bool().Draw(run, "chunked")

		r := newRig(scoped{t, run}, twoSidecars, setup{apps: len(fates)})
		var mu sync.Mutex
		var ran []fate
		reachable := false
		for i, f := range fates {
			server := r.apps[i].serve(func(w http.ResponseWriter, request *http.Request) {
				body, _ := io.ReadAll(request.Body)
				mu.Lock()
				defer mu.Unlock()
				ran = append(ran, f)
				if f == crashes {
					panic(http.ErrAbortHandler)
				}
				fmt.Fprintf(w, "%x", sha256.Sum256(body))
			})
			switch f {
			case notListening:
				server.Close()
				r.apps[i].listener.Close()
				holdPort(r, r.apps[i].address)
			case gone:
				r.receivers[i].stop()
				holdPort(r, r.entry.destination.Hosts[0].Routes[0].Targets[0].Cluster.Endpoints[i].Address)
				continue
			case anotherPod:
				r.receivers[i].SetSelf(&mesh.Self{UID: "another"})
			case drains:
				r.receivers[i].Drain()
				reachable = true
			default:
				reachable = true
			}
			must(r.receivers[i].Held(context.Background()))
		}

		body := []byte(strings.Repeat("0123456789abcdefg", size/17+1)[:size])
		reader := io.Reader(bytes.NewReader(body))
		if chunked {
			reader = io.MultiReader(reader)
		}
		var answer []byte
		if reply, err := r.httpClient(version2).Post("http://web/", "", reader); err == nil {
			answer, _ = io.ReadAll(reply.Body)
			reply.Body.Close()
		}
		mu.Lock()
		defer mu.Unlock()
		switch {
		case !reachable && len(ran) == 0:
		case !reachable || len(ran) != 1:
			run.Fatalf("it ran on %v, and the answer was %q", ran, answer)
		case ran[0] != crashes && string(answer) != fmt.Sprintf("%x", sha256.Sum256(body)):
			run.Fatalf("the answer was %q", answer)
		case ran[0] == drains && strings.Contains(fmt.Sprint(fates), string(serves)):
			run.Fatal("a draining backend served although another could")
		}
	})
}

func TestARequestThatCrossesTheApplicationsCloseIsResentOnlyIfItCannotHaveArrived(t *testing.T) {
	onEveryPath(t, setup{}, func(r *rig) {
		request := post("Content-Length: 0")
		client := r.dial()
		server := r.roundTrip(client, "/")
		// It has arrived, so the FIN acknowledges it.
		client.send(request)
		server.expectHead(request)
		server.conn.Close()
		client.expectRefusal(502, "backend-reset")

		// The sidecar is held inside the first request's record, so it writes the second before it sees the FIN.
		client = r.dial()
		held, release := r.sidecars[0].holdNextRecord()
		client.send(getRoot)
		server = r.app.accept()
		server.expectHead(getRoot)
		server.send(replyOK)
		<-held
		client.send(request)
		server.conn.Close()
		release()
		client.expect(replyOK)
		r.app.accept().expectHead(request)
	})
}
