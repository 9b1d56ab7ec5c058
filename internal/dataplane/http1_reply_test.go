package dataplane_test

import (
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

func TestRepliesWithNoBodyEndAtTheirHeadAndInterimOnesKeepTheirOrder(t *testing.T) {
	onEveryPath(t, setup{}, func(r *rig) {
		client := r.dial()
		server := r.roundTrip(client, "/")
		for _, c := range []struct{ request, reply string }{
			{"HEAD / HTTP/1.1\r\nHost: web\r\n\r\n", "HTTP/1.1 200 OK\r\nContent-Length: 50\r\n\r\n"},
			{"HEAD / HTTP/1.1\r\nHost: web\r\n\r\n", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"},
			{getRoot, "HTTP/1.1 204 No Content\r\nContent-Length: 50\r\n\r\n"},
			{getRoot, "HTTP/1.1 304 Not Modified\r\nTransfer-Encoding: chunked\r\n\r\n"},
			{getRoot, "HTTP/1.1 102 Processing\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + replyOK},
		} {
			client.send(c.request)
			server.expectHead(c.request)
			server.send(c.reply)
			client.expect(c.reply)
		}
	})
}

func TestStrayBytesEndTheBackendsConnection(t *testing.T) {
	const stray = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstray"
	onEveryPath(t, setup{}, func(r *rig) {
		client := r.dial()
		client.send(getRoot)
		server := r.app.accept()
		server.expectHead(getRoot)
		server.send(replyOK + stray)
		client.expect(replyOK)
		server.expectEnd()

		server = r.roundTrip(client, "/second")
		server.send(stray)
		server.expectEnd()
		r.roundTrip(client, "/third")
	})
}

func TestACloseDelimitedBodyArrivesWhole(t *testing.T) {
	onEveryPath(t, setup{}, func(r *rig) {
		const size = 3 << 20
		client := r.dial()
		client.send(getRoot)
		server := r.app.accept()
		server.expectHead(getRoot)
		server.send("HTTP/1.0 200 OK\r\n\r\n")
		wait := server.sendForever(size)
		go func() { wait(); server.conn.Close() }()
		if n, err := io.Copy(io.Discard, client.reply().Body); n != size || err != nil {
			r.Fatalf("read %d bytes, %v", n, err)
		}
	})
}

func TestABackendThatDiesMidBodyIsNeverAShortSuccess(t *testing.T) {
	onEveryPath(t, setup{}, func(r *rig) {
		for start, reset := range map[string]bool{
			"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf":                   false,
			"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n": false,
			"HTTP/1.1 200 OK\r\n\r\nhalf":                                        true,
		} {
			client := r.dial()
			client.send(getRoot)
			server := r.app.accept()
			server.expectHead(getRoot)
			server.send(start)
			body := client.reply().Body
			if _, err := io.ReadFull(body, make([]byte, 4)); err != nil {
				r.Fatal(err)
			}
			if reset {
				server.reset()
			}
			server.conn.Close()
			if _, err := io.ReadAll(body); err == nil {
				r.Fatalf("%q was read as a success", start)
			}
		}
	})
}

func TestAnEarlyRefusalReachesAClientThatIsStillUploading(t *testing.T) {
	onEveryPath(t, setup{}, func(r *rig) {
		head := post("Content-Length: 1000000000")
		client := r.dial()
		client.send(head)
		wait := client.sendForever(100 << 20)
		server := r.app.accept()
		server.expectHead(head)
		server.send("HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
		server.conn.Close()
		if reply := client.reply(); reply.StatusCode != 413 || !reply.Close {
			r.Fatalf("got %v", reply)
		}
		client.conn.Close()
		wait()
	})
}

func TestAMalformedReplyIs502AndAMendableOneIsMended(t *testing.T) {
	onEveryPath(t, setup{}, func(r *rig) {
		const offer = "GET / HTTP/1.1\r\nHost: web\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
		for _, c := range []struct{ request, reply, want string }{
			{getRoot, "HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n", ""},
			{offer, "HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n", ""},
			{getRoot, "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nok", ""},
			{getRoot, "SSH-2.0\r\n\r\n", ""},
			{getRoot, "HTTP/1.1 200 OK\r\nX: " + strings.Repeat("a", 64<<10) + "\r\n\r\n", ""},
			{getRoot, "HTTP/1.1 200\nX-A : b\n c\nContent-Length: 0\nConnection: close\n\n", "HTTP/1.1 200 \r\nX-A: b c\r\nContent-Length: 0\r\n\r\n"},
			{getRoot, "HTTP/1.1 200 OK\r\nContent-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"},
		} {
			client := r.dial()
			client.send(c.request)
			server := r.app.accept()
			server.expectHead(c.request)
			server.send(c.reply)
			if c.want == "" {
				client.expectRefusal(502, "bad-reply")
			} else {
				client.expect(r.closing(c.want))
			}
			server.expectEnd()
		}
	})
}

func TestAnOversizeReplyIs502AndCounted(t *testing.T) {
	onEveryPath(t, setup{}, func(r *rig) {
		client := r.dial()
		client.send(getRoot)
		server := r.app.accept()
		server.expectHead(getRoot)
		server.send("HTTP/1.1 200 OK\r\n" + strings.Repeat("X: y\r\n", 300) + "\r\n")
		client.expect("HTTP/1.1 502")
		eventually(r, "the limit is counted", func() bool {
			return slices.ContainsFunc(r.sidecars, func(s *sidecar) bool { return s.hit(report.LimitHeadSize) })
		})
	})
}

func TestBytesAreTunnelledOnlyAfterTheOfferIsAccepted(t *testing.T) {
	onEveryPath(t, setup{undeclared: true}, func(r *rig) {
		const (
			upgrade = "POST / HTTP/1.1\r\nHost: web\r\nConnection: Upgrade\r\nUpgrade: tcp\r\nContent-Length: 2\r\n\r\n"
			connect = "CONNECT db:5432 HTTP/1.1\r\nHost: db:5432\r\n\r\n"
		)
		for _, c := range []struct{ head, body, accept string }{
			{upgrade, "{}", "HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n"},
			{connect, "", "HTTP/1.1 200 Connected\r\n\r\n"},
		} {
			client := r.dial()
			client.send(c.head + c.body + "\r\nearly")
			server := r.app.accept()
			server.expectHead(c.head)
			server.expect(c.body)
			server.send(c.accept + "greeting")
			client.expect(c.accept + "greeting")
			server.expect("\r\nearly")
			client.conn.CloseWrite()
			server.expectEnd()
			server.send("last words")
			server.conn.Close()
			if rest, err := client.rest(); rest != "last words" || err != nil {
				r.Fatalf("read %q, %v", rest, err)
			}

			// Refused, the bytes that follow are a request like any other.
			client = r.dial()
			client.send(c.head + c.body + "GET /next HTTP/1.1\r\nHost: web\r\nOutrigger-Client-Id: forged\r\n\r\n")
			server = r.app.accept()
			server.expectHead(c.head)
			server.expect(c.body)
			server.send("HTTP/1.1 403 No\r\nContent-Length: 0\r\n\r\n")
			server.expectHead("GET /next HTTP/1.1\r\nHost: web\r\n\r\n")
			server.send("HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok")
			client.expect("HTTP/1.1 403 No\r\nContent-Length: 0\r\n\r\n" + r.closing(replyOK))
		}
	})
}
