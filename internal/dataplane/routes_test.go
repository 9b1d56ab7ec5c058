package dataplane_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/lb"
)

var cartRule = &mesh.Rule{Kind: "HTTPRoute", Route: "shop/cart", Name: "0"}

// newService adds an unmeshed application to the rig, and returns it with a cluster that leads there.
func (r *rig) newService(name string) (*app, *mesh.Cluster) {
	a := newApp(r)
	r.apps = append(r.apps, a)
	return a, &mesh.Cluster{Name: name, Service: name, Endpoints: []mesh.Endpoint{{Backend: lb.Backend{ID: name, Address: a.address}}}}
}

// addRoute puts a rule for the paths under /a before the rig's own route, whose target it starts with.
func (r *rig) addRoute(edit func(*mesh.Route)) {
	r.entry.mu.Lock()
	defer r.entry.mu.Unlock()
	host := &r.entry.destination.Hosts[0]
	route := mesh.Route{Rule: cartRule, Match: mesh.Match{Path: mesh.TextMatch{Test: mesh.Prefix, Text: "/a"}}}
	route.Targets = []mesh.Target{host.Routes[0].Targets[0]}
	edit(&route)
	host.Routes = append([]mesh.Route{route}, host.Routes...)
}

// fromCallers runs a case through a caller's sidecar, to an unmeshed backend and to a meshed one.
func fromCallers(t *testing.T, with setup, run func(*rig)) {
	t.Parallel()
	for _, way := range []path{outboundOnly, twoSidecars} {
		t.Run(string(way), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, way, with)
			run(r)
			r.checkUnharmed()
		})
	}
}

func (p *peer) expectGet(target string) {
	p.expectHead("GET " + target + " HTTP/1.1\r\nHost: web\r\n\r\n")
}
func (p *peer) sendGet(target string) { p.send("GET " + target + " HTTP/1.1\r\nHost: web\r\n\r\n") }

func TestARewriteChangesThePathAndHostInEveryFormOfRequest(t *testing.T) {
	fromCallers(t, setup{}, func(r *rig) {
		r.addRoute(func(route *mesh.Route) {
			route.Path, route.Targets[0].Host = &mesh.PathRewrite{Part: mesh.PathPrefix, Length: 2, Text: "/b"}, "cart"
		})
		client := r.dial()
		client.send("GET /a/x?q HTTP/1.1\r\nHOST: web\r\nX: 1\r\n\r\n")
		server := r.app.accept()
		server.expectHead("GET /b/x?q HTTP/1.1\r\nHOST: cart\r\nX: 1\r\n\r\n")
		server.send(replyOK)
		client.expect(replyOK)
		client.sendGet("http://web/a")
		server.expectHead("GET /b HTTP/1.1\r\nHost: cart\r\n\r\n")
		server.send(replyOK)
		client.expect(replyOK)

		h2 := r.dialH2()
		h2.sendHead(1, true, h2Request("GET", "/a/y"))
		if got := r.app.acceptH2().expectRequest("/b/y").PseudoValue("authority"); got != "cart" {
			r.Errorf("the authority is %q", got)
		}
	})
}

func TestARedirectIsAnsweredByTheSidecarAndKeepsTheConnection(t *testing.T) {
	fromCallers(t, setup{}, func(r *rig) {
		r.addRoute(func(route *mesh.Route) {
			route.Action, route.Targets = mesh.Respond, nil
			route.Answer = &mesh.Answer{Status: 308, Redirect: &mesh.Redirect{Scheme: "https"}, Reply: []mesh.HeaderChange{{Name: "x", Value: "1"}}}
		})
		client := r.dial()
		client.send("POST /a?q HTTP/1.1\r\nHost: web\r\nContent-Length: 4\r\n\r\n")
		client.expect("HTTP/1.1 308 Permanent Redirect\r\nlocation: https://web/a?q\r\nx: 1\r\ncontent-length: 0\r\n\r\n")
		client.send("body")
		r.roundTrip(client, "/")

		old := r.dial()
		old.send("GET /a HTTP/1.0\r\n\r\n")
		if got := old.reply().Header.Get("location"); got != "https://127.96.0.80/a" {
			r.Errorf("with no Host, the location is %q", got)
		}
		h2 := r.dialH2()
		h2.sendHead(1, true, h2Request("GET", "/a"))
		if got := h2.expectStatus(1, "308"); !got.StreamEnded() || got.RegularFields()[0].Value != "https://web/a" {
			r.Errorf("got %v", got.Fields)
		}
	})
}

func TestADirectResponseHasItsBodyExceptForHEAD(t *testing.T) {
	fromCallers(t, setup{}, func(r *rig) {
		r.addRoute(func(route *mesh.Route) {
			route.Action, route.Targets, route.Answer = mesh.Respond, nil, &mesh.Answer{Status: 200, Body: []byte("hello")}
		})
		const head = "HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\ncontent-length: 5\r\n\r\n"
		client := r.dial()
		client.send("HEAD /a HTTP/1.1\r\nHost: web\r\n\r\n")
		client.sendGet("/a")
		client.expect(head + head + "hello")
	})
}

func (r *rig) expectGRPCRefusal(target, status string) {
	r.Helper()
	client := r.dialH2()
	client.sendHead(1, true, h2Request("POST", target, "content-type", "application/grpc"))
	if got := client.expectStatus(1, "200").RegularFields()[1]; got.Name != "grpc-status" || got.Value != status {
		r.Errorf("%s: got %v, want status %s", target, got, status)
	}
}

func TestNoRuleAnInvalidBackendAndNoEndpointHaveTheirOwnStatuses(t *testing.T) {
	t.Parallel()
	r := newRig(t, outboundOnly, setup{})
	r.addRoute(func(route *mesh.Route) {
		route.Targets[0].Cluster = &mesh.Cluster{Name: "invalid", Invalid: "there is no Service cart"}
	})
	r.addRoute(func(route *mesh.Route) {
		route.Match.Path.Text, route.Targets[0].Cluster = "/empty", &mesh.Cluster{Name: "empty"}
	})
	r.entry.mu.Lock()
	r.entry.destination.Hosts[0].Routes = r.entry.destination.Hosts[0].Routes[:2]
	r.entry.mu.Unlock()
	client := r.dial()
	client.sendGet("/other")
	client.expectRefusal(404, "no-route")
	client.sendGet("/a")
	client.expectRefusal(500, "invalid-backend")
	client.sendGet("/empty")
	client.expectRefusal(503, "no-endpoints")
	r.expectGRPCRefusal("/other", "12")
	r.expectGRPCRefusal("/a", "14")
	r.expectGRPCRefusal("/empty", "14")
}

func TestARulesAttemptTimeoutCoversTheWholeReply(t *testing.T) {
	fromCallers(t, setup{}, func(r *rig) {
		r.addRoute(func(route *mesh.Route) { route.AttemptTimeout = 3 * time.Second })
		client := r.dial()
		client.sendGet("/a")
		r.app.accept().send(strings.TrimSuffix(replyOK, "k"))
		reply := client.reply()
		if body, err := io.ReadAll(reply.Body); reply.StatusCode != 200 || err == nil || strings.Contains(err.Error(), "timeout") {
			r.Errorf("got %d %q, %v; want a reply that is cut off", reply.StatusCode, body, err)
		}
	})
}

func TestARetryWaitsAtLeastItsBackoff(t *testing.T) {
	fromCallers(t, setup{call: policy.Annotations{policy.Prefix + "retry-on": "none"}}, func(r *rig) {
		const pause = 300 * time.Millisecond
		r.addRoute(func(route *mesh.Route) {
			route.Policy = policy.Overrides{RetryOn: &policy.RetryOn{Statuses: []int{503}}, Retries: new(2)}
			route.Backoff = &mesh.Backoff{Base: pause, Max: 10 * pause}
		})
		const unavailable = "HTTP/1.1 503 Busy\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
		client := r.dial()
		client.sendGet("/a")
		var failed time.Time
		for _, least := range []time.Duration{0, pause, 2 * pause} {
			server := r.app.accept()
			server.expectGet("/a")
			// The loop reads its clock once in a turn, so its idea of the failure's time may be a little early.
			if waited := time.Since(failed); waited < least*3/4 {
				r.Errorf("the retry came after %v, want %v", waited, least)
			}
			failed = time.Now()
			server.send(unavailable)
		}
		client.expectRefusal(503, "")
	})
}

func TestTheCallsOfAServiceWithNoUsableBackendGoToItsFallback(t *testing.T) {
	for name, spoil := range map[string]func(*rig, *mesh.Target){
		"empty":   func(_ *rig, target *mesh.Target) { target.Cluster = &mesh.Cluster{Name: "empty"} },
		"unready": func(r *rig, target *mesh.Target) { target.Cluster.Endpoints[0].Health = lb.Terminating },
		"not listening": func(r *rig, _ *mesh.Target) {
			r.app.listener.Close()
			holdPort(r, r.app.address)
		},
	} {
		for _, way := range []path{outboundOnly, twoSidecars} {
			t.Run(name+"/"+string(way), func(t *testing.T) {
				t.Parallel()
				r := newRig(t, way, setup{call: policy.Annotations{policy.Prefix + "max-in-flight": "1"}})
				spare, cluster := r.newService("shop/spare:80")
				r.editRoute(func(route *mesh.Route) {
					route.Targets[0].Fallback = cluster
					spoil(r, &route.Targets[0])
				})
				const post = "POST / HTTP/1.1\r\nHost: web\r\nContent-Length: 4\r\n\r\n"
				client := r.dial()
				client.send(post + "body")
				server := spare.accept()
				server.expect(post + "body")
				server.send(replyOK)
				client.expect(replyOK)
				r.hangUp()
				r.awaitNothingHeld()
			})
		}
	}
}

func TestARequestThatMayHaveBeenProcessedDoesNotGoToTheFallback(t *testing.T) {
	fromCallers(t, setup{}, func(r *rig) {
		_, cluster := r.newService("shop/spare:80")
		r.addRoute(func(route *mesh.Route) { route.Targets[0].Fallback = cluster })
		client := r.dial()
		client.sendGet("/a")
		server := r.app.accept()
		server.expectGet("/a")
		server.conn.Close()
		client.expectRefusal(502, "backend-reset")
	})
}

func TestAConnectionWithALoginStaysWithTheBackendOfItsRule(t *testing.T) {
	t.Parallel()
	r := newRig(t, outboundOnly, setup{})
	other, cluster := r.newService("shop/other:80")
	r.addRoute(func(route *mesh.Route) { route.Targets[0].Cluster = cluster })
	r.addRoute(func(route *mesh.Route) {
		route.Match.Path.Text, route.Action, route.Targets = "/closed", mesh.Reject, nil
	})
	const login = " HTTP/1.1\r\nHost: web\r\nAuthorization: NTLM abc\r\n\r\n"
	client := r.dial()
	client.send("GET /closed" + login)
	client.expectRefusal(404, "no-route")
	client.send("GET /a" + login)
	server := other.accept()
	server.expect("GET /a" + login)
	server.send(replyOK)
	client.expect(replyOK)
	client.send(getRoot)
	server.expect(getRoot)
	r.checkUnharmed()
}

const loginToA = "GET /a HTTP/1.1\r\nHost: web\r\nAuthorization: Negotiate abc\r\n\r\n"

func TestALoginNeverSharesABackendConnectionUnderASplitWithAnInvalidBackend(t *testing.T) {
	t.Parallel()
	r := newRig(t, outboundOnly, setup{})
	r.addRoute(func(route *mesh.Route) {
		route.Targets[0].Weight = 1
		route.Targets = append(route.Targets, mesh.Target{Weight: 1, Cluster: &mesh.Cluster{Name: "invalid", Invalid: "there is no Service cart"}})
	})
	server := r.app.serve(func(w http.ResponseWriter, request *http.Request) { w.Header().Set("From", request.RemoteAddr) })
	defer server.Close()
	used, refused := map[string]bool{}, 0
	for range 64 {
		client := r.dial()
		client.send(loginToA)
		reply := client.reply()
		switch from := reply.Header.Get("From"); {
		case reply.StatusCode == http.StatusInternalServerError:
			refused++
		case used[from]:
			t.Fatalf("two clients logged in over the connection from %s", from)
		default:
			used[from] = true
		}
	}
	if refused == 0 || len(used) == 0 {
		t.Errorf("%d logins were refused and %d forwarded", refused, len(used))
	}
}

func TestALoginFailsRatherThanSkipAFilter(t *testing.T) {
	change := []mesh.HeaderChange{{Name: "x", Value: "1"}}
	for name, filter := range map[string]func(*mesh.Route){
		"request": func(route *mesh.Route) { route.Targets[0].Request = change },
		"reply":   func(route *mesh.Route) { route.Targets[0].Reply = change },
		"host":    func(route *mesh.Route) { route.Targets[0].Host = "cart" },
		"path":    func(route *mesh.Route) { route.Path = &mesh.PathRewrite{Part: mesh.PathPrefix, Length: 2, Text: "/b"} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, outboundOnly, setup{})
			r.addRoute(filter)
			client := r.dial()
			client.send(loginToA)
			reply := client.reply()
			if body, _ := io.ReadAll(reply.Body); reply.StatusCode != 500 || !strings.Contains(string(body), "Negotiate login") {
				t.Errorf("got %d %q", reply.StatusCode, body)
			}
			r.roundTrip(client, "/")
		})
	}
}

func TestASilentClientOfAServiceWithRulesAndNoEndpointsIsStillRouted(t *testing.T) {
	t.Parallel()
	r := newRig(t, outboundOnly, setup{undeclared: true})
	r.editRoute(func(route *mesh.Route) { route.Targets[0].Cluster = &mesh.Cluster{Name: "empty"} })
	other, cluster := r.newService("shop/other:80")
	r.addRoute(func(route *mesh.Route) { route.Targets[0].Cluster = cluster })
	client := r.dial()
	time.Sleep(time.Second) // The silence is the input: it outlasts the wait that a Service without rules gets.
	client.sendGet("/a")
	server := other.accept()
	server.expectGet("/a")
	server.send(replyOK)
	client.expect(replyOK)
}
