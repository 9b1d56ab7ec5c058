package dataplane_test

import (
	"testing"
)

func TestARequestThatIsResentAsUnsentNeverLeavesOnItsFirstConnection(t *testing.T) {
	t.Parallel()
	r := newRig(t, outboundOnly, setup{})
	request := post("Content-Length: 0")
	client := r.dial()
	// The sidecar is held so that it finds the request and the FIN in one turn.
	held, release := r.entry.holdNextRecord()
	client.send(getRoot)
	server := r.app.accept()
	server.expectHead(getRoot)
	server.send(replyOK)
	<-held
	client.send(request)
	server.conn.CloseWrite()
	release()
	r.app.accept().expectHead(request)
	server.expectEnd()
}

func TestNoStreamIsOpenedOnAConnectionWhoseEndHasArrived(t *testing.T) {
	t.Parallel()
	r := newRig(t, outboundOnly, setup{})
	client := r.dialH2()
	// The sidecar is held so that it finds the request and the FIN in one turn.
	held, release := r.entry.holdNextRecord()
	client.sendHead(1, true, h2Request("GET", "/"))
	server := r.app.acceptH2()
	first := server.expectRequest("/").StreamID
	server.sync()
	server.answer(first)
	<-held
	client.sendHead(3, true, h2Request("POST", "/next"))
	server.conn.CloseWrite()
	release()
	client.expectStatus(1, "200")
	server = r.app.acceptH2()
	server.answer(server.expectRequest("/next").StreamID)
	client.expectStatus(3, "200")
}

func TestABodyThatIsCutShortOnAnAuthenticatedConnectionEndsInAReset(t *testing.T) {
	onEveryPath(t, setup{}, func(r *rig) {
		const request, reply = "GET / HTTP/1.1\r\nHost: web\r\nAuthorization: NTLM abc\r\n\r\n", "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nhalf"
		client := r.dial()
		client.send(request)
		server := r.app.accept()
		server.expectHead(request)
		server.send(reply)
		client.expect(reply)
		server.reset()
		if _, err := client.rest(); err == nil {
			r.Error("the reply ended as if it were whole")
		}
	})
}

// Servers log a reset as an error, often with a stack trace.
func TestAConnectionMadeInCaseOfAGreetingIsClosedWithoutAReset(t *testing.T) {
	onEveryPath(t, setup{undeclared: true}, func(r *rig) {
		client := r.dial()
		spare := r.app.acceptAny()
		r.roundTrip(client, "/")
		if rest, err := spare.rest(); rest != "" || err != nil {
			r.Errorf("read %q and then %v", rest, err)
		}
	})
}
