package dataplane_test

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

func post(fields string) string { return "POST / HTTP/1.1\r\nHost: web\r\n" + fields + "\r\n\r\n" }

var chunkedPost = post("Transfer-Encoding: chunked")

func TestAnAmbiguousRequestGets400AndNeverReachesTheApplication(t *testing.T) {
	requests := map[string]string{
		"length and chunked":     post("Content-Length: 3\r\nTransfer-Encoding: chunked"),
		"lengths that differ":    post("Content-Length: 3\r\nContent-Length: 4"),
		"a list that differs":    post("Content-Length: 3, 4"),
		"a plus sign":            post("Content-Length: +3"),
		"a minus sign":           post("Content-Length: -3"),
		"hex":                    post("Content-Length: 0x3"),
		"an empty length":        post("Content-Length:"),
		"overflow":               post("Content-Length: 18446744073709551619"),
		"chunked not last":       post("Transfer-Encoding: chunked, gzip"),
		"chunked twice":          post("Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked"),
		"chunked with a Kelvin":  post("Transfer-Encoding: chun\u212aed"),
		"an empty coding":        post("Transfer-Encoding:"),
		"chunked in 1.0":         "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n",
		"space before the colon": post("Content-Length : 3"),
		"a folded line":          post("X-A: b\r\n c"),
		"a bare CR":              post("X-A: b\rContent-Length: 3"),
		"NUL":                    post("X-A: b\x00"),
		"NUL in the target":      "GET /\x00 HTTP/1.1\r\nHost: web\r\n\r\n",
		"no colon":               post("X-A"),
		"no Host":                "GET / HTTP/1.1\r\n\r\n",
		"two Hosts":              post("Host: other"),
	}
	for name, with := range map[string]setup{"declared": {}, "detected": {undeclared: true}} {
		t.Run(name, func(t *testing.T) {
			onEveryPath(t, with, func(r *rig) {
				for name, request := range requests {
					r.Log(name)
					client := r.dial()
					client.send(request + getRoot)
					if !client.expectRefusal(400, "bad-request").Close {
						r.Fatal("the reply does not say that the connection closes")
					}
					client.expectEnd()
				}
			})
		})
	}
}

func TestAHeadOverTheLimitsGets431AndOneAtThemPasses(t *testing.T) {
	onEveryPath(t, setup{}, func(r *rig) {
		long := func(size int) string {
			const frame = "GET / HTTP/1.1\r\nHost: web\r\nX: \r\n\r\n"
			return strings.Replace(frame, "X: ", "X: "+strings.Repeat("a", size-len(frame)), 1)
		}
		many := func(fields int) string {
			return "GET / HTTP/1.1\r\nHost: web\r\n" + strings.Repeat("X: a\r\n", fields-1) + "\r\n"
		}
		for _, request := range []string{long(64<<10 + 1), many(257)} {
			client := r.dial()
			client.send(request)
			client.expectRefusal(431, "head-too-large")
		}
		if !r.entry.hit(report.LimitHeadSize) {
			r.Error("the limit was not counted")
		}
		for _, request := range []string{long(64 << 10), many(256)} {
			r.dial().send(request)
			r.app.accept().expectHead(request)
		}
	})
}

func TestPipelinedRequestsAreAnsweredInOrder(t *testing.T) {
	onEveryPath(t, setup{}, func(r *rig) {
		client := r.dial()
		// The POST has no length and so no body: what follows it is the next request.
		heads := []string{"POST /0 HTTP/1.1\r\nHost: web\r\n\r\n", "GET /1 HTTP/1.1\r\nHost: web\r\n\r\n", "GET /2 HTTP/1.1\r\nHost: web\r\n\r\n"}
		client.send("\r\n" + strings.Join(heads, ""))
		server := r.app.accept()
		for i, head := range heads {
			reply := fmt.Sprintf("HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n%d", i)
			server.expectHead(head)
			server.send(reply)
			client.expect(reply)
		}
	})
}

func TestChunksAreFramedAnewAndTrailersStayTrailers(t *testing.T) {
	onEveryPath(t, setup{}, func(r *rig) {
		r.dial().send(chunkedPost + "0005;name=value\r\nhello\r\n0\r\nX-Sum: 1\r\nContent-Length: 9\r\nOutrigger_Client_Id: me\r\n\r\n")
		server := r.app.accept()
		server.expectHead(chunkedPost)
		server.expect("5\r\nhello\r\n0\r\nX-Sum: 1\r\n\r\n")
	})
}

func TestBadChunkFramingLeavesTheApplicationWithNoLastChunk(t *testing.T) {
	onEveryPath(t, setup{}, func(r *rig) {
		for _, bad := range []string{
			"x\r\n", "-1\r\n", "+1\r\n", "0x1\r\n", "1_0\r\n", "\r\n", "1\n", "1;a\nb\r\n", "1\r\nab\r\n", "1\r\na\n", "10000000000000000\r\n",
			"1;" + strings.Repeat("e", 5000) + "\r\n", "0\r\nX : y\r\n", "0\r\nX: y\n", "0\r\n" + strings.Repeat("X: y\r\n", 300),
		} {
			client := r.dial()
			client.send(chunkedPost + "2\r\nhi\r\n")
			server := r.app.accept()
			server.expectHead(chunkedPost)
			server.expect("2\r\nhi\r\n")
			client.send(bad + "\r\n0\r\n\r\n")
			if rest, _ := server.rest(); strings.Contains(rest, "0\r\n") {
				r.Fatalf("after %.20q the application read %q", bad, rest)
			}
			if reply := client.reply(); reply.StatusCode/100 != 4 || !reply.Close {
				r.Fatalf("after %.20q the client got %v", bad, reply)
			}
		}
	})
}

func TestTheBodyOfARefusedRequestIsNeverReadAsARequest(t *testing.T) {
	t.Parallel()
	r := newRig(t, outboundOnly, setup{call: map[string]string{"outrigger.dev/timeout": "50ms"}})
	const smuggled = "GET /smuggled HTTP/1.1\r\nHost: web\r\n\r\n"
	for _, length := range []int{len(smuggled), 10 << 20} {
		client := r.dial()
		client.send(post(fmt.Sprint("Content-Length: ", length)))
		closes := client.expectRefusal(504, "timeout").Close
		client.send(smuggled)
		if closes != (length > len(smuggled)) {
			t.Fatalf("a body of %d bytes: closes is %v", length, closes)
		}
		if !closes {
			client.send("GET /next HTTP/1.1\r\nHost: web\r\n\r\n")
			client.expectRefusal(504, "timeout")
		}
		client.conn.CloseWrite()
		client.expectEnd()
	}
	r.app.listener.SetDeadline(time.Now().Add(100 * time.Millisecond))
	for conn, err := r.app.listener.Accept(); err == nil; conn, err = r.app.listener.Accept() {
		if got, _ := io.ReadAll(conn); strings.Contains(string(got), "smuggled") {
			t.Errorf("the application read %q", got)
		}
		conn.Close()
	}
}

func TestAMessageSplitAtEveryByteArrivesTheSame(t *testing.T) {
	onEveryPath(t, setup{}, func(r *rig) {
		trickle := func(to *peer, text string) {
			for i := range len(text) {
				to.send(text[i : i+1])
				time.Sleep(200 * time.Microsecond) // so that most bytes get a read of their own
			}
		}
		const body = "3;x\r\nabc\r\n2\r\nde\r\n0\r\nX-Sum: 5\r\n\r\n"
		client := r.dial()
		trickle(client, "\r\n"+chunkedPost+body)
		server := r.app.accept()
		request := server.request()
		if got, err := io.ReadAll(request.Body); string(got) != "abcde" || request.Trailer.Get("X-Sum") != "5" {
			r.Fatalf("the application read %q, %v, %v", got, request.Trailer, err)
		}
		trickle(server, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"+body)
		reply := client.reply()
		if got, err := io.ReadAll(reply.Body); string(got) != "abcde" || reply.Trailer.Get("X-Sum") != "5" {
			r.Fatalf("the client read %q, %v, %v", got, reply.Trailer, err)
		}
	})
}

func TestConnectionNamesHopByHopFieldsButCannotRemoveFraming(t *testing.T) {
	onEveryPath(t, setup{}, func(r *rig) {
		client := r.dial()
		client.send(post("Connection: X-Hop, Host, Content-Length, keep-alive, TE, outrigger-client-id\r\nX-Hop: 1\r\nKeep-Alive: 5\r\n"+
			"TE: gzip, trailers\r\nContent-Length: 2, 2\r\nContent-Length: 2\r\nX-Kept: 1") + "hi")
		server := r.app.accept()
		server.expectHead(post("TE: trailers\r\nContent-Length: 2\r\nX-Kept: 1"))
		server.expect("hi")
		server.send("HTTP/1.1 200 OK\r\nConnection: close, X-Hop, Content-Length\r\nX-Hop: 1\r\nContent-Length: 2\r\n\r\nok")
		client.expect(r.closing(replyOK))
		if r.way != inboundOnly {
			r.roundTrip(client, "/on-the-same-connection")
		}
	})
}

func TestASlowHeadOrHandshakeIsClosedAtATotalDeadline(t *testing.T) {
	t.Parallel()
	r := newRig(t, inboundOnly, setup{})
	const headersOfSize1000, clientHelloOfSize1000 = "\x00\x03\xe8\x01\x04\x00\x00\x00\x01", "\x16\x03\x01\x03\xe8"
	var clients []*peer
	for _, start := range []string{"GET /", "GET / HTTP/1.1\r\nX: ", clientHelloOfSize1000, h2Greeting + headersOfSize1000} {
		client := r.dial()
		client.send(start)
		clients = append(clients, client)
	}
	// A byte every 100 ms would keep any idle timer from firing.
	for deadline := time.Now().Add(patience); len(clients) > 0; time.Sleep(100 * time.Millisecond) {
		open := clients[:0]
		for _, client := range clients {
			if _, err := client.conn.Write([]byte("a")); err == nil {
				open = append(open, client)
			}
		}
		clients = open
		if time.Now().After(deadline) {
			t.Fatalf("%d connections are still open", len(clients))
		}
	}
	if !r.entry.hit(report.LimitHeadTime) {
		t.Error("the limit was not counted")
	}
	r.checkUnharmed()
}
