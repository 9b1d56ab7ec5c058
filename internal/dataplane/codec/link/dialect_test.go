package link

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
)

// The bytes in this file are what released sidecars send. They must never change.

const future = "whatever a later release appends"

var get = &message.Head{
	Version: message.HTTP11, Method: "GET", Target: "/a", Fields: []message.Field{{Name: "hOST", Value: "web"}},
	Terms: message.Terms{PodUID: "uid", Refusable: true, Load: 300},
}

func TestHeadsKeepTheirEncoding(t *testing.T) {
	for wire, head := range map[string]*message.Head{
		"\x02\x02\xac\x02\x03uid\x03GET\x02/a\x00\x00\x01\x00\x04hOST\x03web": get,
		"\x03\x01\x00\x00\x04POST\x01/\x04http\x01h\x01\x01\x01k\x01v": {
			Version: message.HTTP2, Method: "POST", Target: "/", Scheme: "http", Authority: "h", Length: message.UnknownLength,
			Fields: []message.Field{{Name: "k", Value: "v", Sensitive: true}}, Terms: message.Terms{Insist: true},
		},
		"\x00\x00\x00\x00\x00\x00\x00\x00\x00": {Version: message.Opaque, Length: message.UnknownLength},
		"\x00\x04\x00\x00\x00\x00\x00\x00\x00": {Version: message.Opaque, Terms: message.Terms{Probe: true}},
		"\x01\x00\x07\x94\x03\x04Nope\x01\x00\x0eContent-Length\x012": {
			Version: message.HTTP10, Status: 404, Phrase: "Nope", Length: 2,
			Fields: []message.Field{{Name: "Content-Length", Value: "2"}}, Terms: message.Terms{Load: 7},
		},
		"\x00\x08\x00\x00\x00\x00\x00\x00\x00": {Version: message.Opaque, Length: message.UnknownLength, Terms: message.Terms{LongLived: true}},
		"\x02\x40\x07\xcc\x01\x00\x00\x64": {
			Version: message.HTTP11, Status: 204, Fields: []message.Field{}, Terms: message.Terms{Load: 7, Streams: 100, StreamsApart: true},
		},
	} {
		if got := string(new(Dialect).AppendHead(nil, head)); got != wire {
			t.Errorf("got %q, want %q", got, wire)
		}
		got, err := new(Dialect).DecodeRequest(&message.HeadBuffer{}, []byte(wire+future))
		if head.Status != 0 {
			got, err = new(Dialect).DecodeReply(&message.HeadBuffer{}, []byte(wire+future), get)
		}
		if diff := cmp.Diff(head, got); err != nil || diff != "" {
			t.Errorf("%q: %v %s", wire, err, diff)
		}
	}
}

func TestFailuresKeepTheirEncoding(t *testing.T) {
	for wire, why := range map[string]failure.Failure{
		"\x11\x01\x00\x00\x00\x00":    {Reason: failure.Draining, Progress: failure.HandedBack},
		"\x12\x01\x00\x00\x00\x02no":  {Reason: failure.NotListening, Progress: failure.HandedBack, Detail: "no"},
		"\x13\x01\x00\x00\x00\x00":    {Reason: failure.WrongPod, Progress: failure.HandedBack},
		"\x14\x01\x00\x09\x00\x00":    {Reason: failure.Busy, Progress: failure.HandedBack, Load: 9},
		"\x16\x04\x01\x00\x0b\x00":    {Reason: failure.BackendReset, Progress: failure.ReplyBegun, HasCode: true, Code: 11},
		"\x18\x02\x00\x00\x00\x03bug": {Reason: failure.Internal, Progress: failure.SentOnReused, Detail: "bug"},
	} {
		if got := string(new(Dialect).AppendFailure(nil, why)); got != wire {
			t.Errorf("got %q, want %q", got, wire)
		}
		if got := new(Dialect).DecodeFailure([]byte(wire + future)); got != why {
			t.Errorf("%q: got %+v, want %+v", wire, got, why)
		}
	}
}

func TestReasonsKeepTheirNumbers(t *testing.T) {
	for number, reason := range []failure.Reason{
		failure.None, failure.BadRequest, failure.HeadTooLarge, failure.RequestTimeout, failure.ClientGone,
		failure.NoRoute, failure.NoEndpoints, failure.UnknownAddress, failure.NotReady, failure.Dropped,
		failure.Overloaded, failure.Timeout, failure.ConnectFailed, failure.HandshakeFailed, failure.NoCertificate,
		failure.MTLSRequired, failure.NotAllowed, failure.Draining, failure.NotListening, failure.WrongPod,
		failure.Busy, failure.Refused, failure.BackendReset, failure.BadReply, failure.Internal,
	} {
		if got := new(Dialect).AppendFailure(nil, failure.Failure{Reason: reason})[0]; int(got) != number {
			t.Errorf("%s travels as %d, and released sidecars know it as %d", reason, got, number)
		}
	}
}

func TestAFailureThatIsNotUnderstoodIsUnprocessedOnlyIfItSaysSo(t *testing.T) {
	for wire, unprocessed := range map[string]bool{
		"": false, "\x11\x01": false, "\x11\x09\x00\x00\x00\x00": false, "\x00\x00\x00\x00\x00\x00": false,
		"\xc8\x03\x00\x00\x00\x00": false, "\xc8\x01\x00\x00\x00\x00": true,
	} {
		got := new(Dialect).DecodeFailure([]byte(wire))
		if got.Progress.Unprocessed() != unprocessed || got.Reason.String() == "" {
			t.Errorf("%q: got %+v", wire, got)
		}
	}
}

func TestAHeadThatCouldSmuggleIsRefused(t *testing.T) {
	host := message.Field{Name: "Host", Value: "web"}
	for name, head := range map[string]message.Head{
		"line end in a value":  {Method: "GET", Target: "/", Fields: []message.Field{host, {Name: "X", Value: "a\r\noutrigger-client-id: b"}}},
		"colon in a name":      {Method: "GET", Target: "/", Fields: []message.Field{host, {Name: "outrigger-client-id: a", Value: "b"}}},
		"line end in a target": {Method: "GET", Target: "/ HTTP/1.1\r\nX:", Fields: []message.Field{host}},
		"space in a method":    {Method: "GET /", Target: "/", Fields: []message.Field{host}},
		"two framings":         {Method: "POST", Target: "/", Fields: []message.Field{host, {Name: "Content-Length", Value: "1"}, {Name: "Transfer-Encoding", Value: "chunked"}}},
	} {
		for _, head.Version = range []message.Version{message.HTTP11, message.HTTP2, 9} {
			if _, err := new(Dialect).DecodeRequest(&message.HeadBuffer{}, new(Dialect).AppendHead(nil, &head)); err == nil {
				t.Errorf("%s: accepted as version %d", name, head.Version)
			}
		}
	}
}
