package dataplane_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/net/http2"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

// addMirror copies the requests under /a to a new application.
func (r *rig) addMirror(edit func(*mesh.Route)) *app {
	shadow, cluster := r.newService("shop/shadow:80")
	r.addRoute(func(route *mesh.Route) {
		route.Mirrors = []mesh.Mirror{{Target: mesh.Target{Cluster: cluster}, Share: 1}}
		if edit != nil {
			edit(route)
		}
	})
	return shadow
}

func TestAMirrorGetsTheBodyAsItComesAndIsNotWaitedFor(t *testing.T) {
	fromCallers(t, setup{}, func(r *rig) {
		shadow := r.addMirror(func(route *mesh.Route) {
			route.Mirrors[0].HostSuffix = "-shadow"
			route.Targets[0].Request = []mesh.HeaderChange{{Name: "secret", Value: "1"}}
		})
		client := r.dial()
		client.send("POST /a HTTP/1.1\r\nHost: web:81\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n")
		server, mirror := r.app.accept(), shadow.accept()
		server.expectHead("POST /a HTTP/1.1\r\nHost: web:81\r\nTransfer-Encoding: chunked\r\nsecret: 1\r\n\r\n")
		mirror.expectHead("POST /a HTTP/1.1\r\nHost: web-shadow:81\r\nTransfer-Encoding: chunked\r\n\r\n")
		server.expect("1\r\na\r\n")
		mirror.expect("1\r\na\r\n")
		const end = "0\r\nSum: 1\r\n\r\n"
		client.send(end)
		server.expect(end)
		server.send(replyOK)
		client.expect(replyOK)
		mirror.expect(end)
		mirror.send("HTTP/1.1 500 No\r\nContent-Length: 0\r\n\r\n")
		client.sendGet("/")
		server.expectGet("/")
		server.send(replyOK)
		client.expect(replyOK)
	})
}

func TestAnHTTP2RequestIsMirroredWithItsBody(t *testing.T) {
	fromCallers(t, setup{}, func(r *rig) {
		shadow := r.addMirror(nil)
		client := r.dialH2()
		client.sendHead(1, false, h2Request("POST", "/a"))
		server, mirror := r.app.acceptH2(), shadow.acceptH2()
		server.expectRequest("/a")
		mirror.expectRequest("/a")
		client.WriteData(1, true, []byte("body"))
		if got := expectFrame[*http2.DataFrame](mirror); string(got.Data()) != "body" || !got.StreamEnded() {
			r.Errorf("the mirror got %v", got)
		}
		mirror.reset()
		server.expectData(1, 4)
		server.answer(1)
		client.expectStatus(1, "200")
	})
}

func TestAMirrorThatIsDownOrEmptyFailsNothing(t *testing.T) {
	fromCallers(t, setup{}, func(r *rig) {
		shadow := r.addMirror(func(route *mesh.Route) {
			route.Mirrors = append(route.Mirrors, mesh.Mirror{Target: mesh.Target{Cluster: &mesh.Cluster{Name: "empty"}}, Share: 1})
		})
		shadow.listener.Close()
		holdPort(r, shadow.address)
		r.roundTrip(r.dial(), "/a")
	})
}

func TestAMirrorIsCutOffWhenItsOriginalIs(t *testing.T) {
	fromCallers(t, setup{}, func(r *rig) {
		shadow := r.addMirror(nil)
		const start = "POST /a HTTP/1.1\r\nHost: web\r\nContent-Length: 4\r\n\r\nbo"
		client := r.dial()
		client.send(start)
		r.app.accept()
		mirror := shadow.accept()
		mirror.expect(start)
		client.reset()
		mirror.expectEnd()
	})
}

func TestACopyLeavesOutAnOfferToUpgrade(t *testing.T) {
	fromCallers(t, setup{}, func(r *rig) {
		shadow := r.addMirror(nil)
		const head, offer = "POST /a HTTP/1.1\r\nHost: web\r\nContent-Length: 4\r\n", "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAAA\r\n"
		client := r.dial()
		client.send(head + offer + "\r\nbody")
		server := r.app.accept()
		must(io.ReadAll(server.request().Body))
		server.send(replyOK)
		client.expect(replyOK)
		shadow.accept().expect(head + "\r\nbody")
	})
}

func TestAMirrorThatDoesNotReadIsGivenUpAndTheUploadGoesOn(t *testing.T) {
	t.Parallel()
	const size = 32 << 20
	r := newRig(t, outboundOnly, setup{})
	r.addMirror(nil)
	r.app.serve(func(w http.ResponseWriter, request *http.Request) {
		fmt.Fprint(w, must(io.Copy(io.Discard, request.Body)))
	})
	client := r.dial()
	client.send(fmt.Sprintf("POST /a HTTP/1.1\r\nHost: web\r\nContent-Length: %d\r\n\r\n", size))
	client.sendForever(size)()
	if got := string(must(io.ReadAll(client.reply().Body))); got != fmt.Sprint(size) {
		t.Errorf("the application got %s bytes", got)
	}
	if held := must(r.entry.Held(context.Background())); held.Exchanges != 0 || !r.entry.hit(report.LimitMirrors) {
		t.Errorf("the sidecar holds %+v, and has hit the limits %v", held, r.entry.limits)
	}
}

func TestCopiesThatAreNeverAnsweredHoldABoundedPartOfTheMemory(t *testing.T) {
	t.Parallel()
	const budget, padding = 4 << 20, 4 << 10
	r := newRig(t, outboundOnly, setup{budget: budget})
	r.addMirror(nil)
	r.app.serve(func(http.ResponseWriter, *http.Request) {})
	client := r.dial()
	for range 200 {
		client.send("GET /a HTTP/1.1\r\nHost: web\r\nX: " + strings.Repeat("x", padding) + "\r\n\r\n")
		client.expectRefusal(200, "")
	}
	if held := must(r.entry.Held(context.Background())); held.Exchanges > budget/16/padding || !r.entry.hit(report.LimitMirrors) {
		t.Errorf("the sidecar holds %+v", held)
	}
	// They end by themselves, though the mirror never answers.
	eventually(t, "the copies have ended", func() bool { return must(r.entry.Held(context.Background())).Exchanges == 0 })
}
