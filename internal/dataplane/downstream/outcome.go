package downstream

import (
	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/exchange"
)

// Refuse implements exchange.Client.
func (c *Conn) Refuse(x *exchange.Exchange, why failure.Failure) failure.Failure {
	notListening := why.Reason == failure.ConnectFailed || why.Reason == failure.NotListening
	switch {
	case c.linked && why.Reason == failure.RateLimited:
		// Older sidecars take an unknown reason for one to try again. They send neither a reply nor not-allowed twice.
		if x.IsByteStream() {
			why.Reason, why.Progress = failure.NotAllowed, failure.HandedBack
		} else {
			why.Load = c.owner.Load()
			x.SendRefusal(why)
		}
	case c.linked:
		// The caller's sidecar makes the reply, or tries elsewhere.
		if why.Progress.Unprocessed() {
			why.Progress, why.Load = failure.HandedBack, c.owner.Load()
		}
	case x.Head().Version == message.Opaque || why.Reason == failure.ClientGone || why.HasCode:
		// Closing the stream says all that can be said.
	case x.ReplyBegun():
		x.SendRefusal(why)
	case notListening && c.owner.ToOnePod() && (c.http2 == nil || c.http2.Streams() <= 1):
		// A reset is the nearest thing to the failed connect that the client would have had without us.
		// An HTTP/1 stream that is closed with no reply resets its connection by itself.
		if c.http2 != nil {
			c.Socket.Fail(failure.Failure{Reason: failure.ConnectFailed})
		}
	default:
		if c.isUselessAfter(why.Reason) {
			c.Retire()
		}
		x.SendRefusal(why)
	}
	return why
}

// isUselessAfter reports whether further requests on the connection would fail too.
func (c *Conn) isUselessAfter(reason failure.Reason) bool {
	return reason == failure.MTLSRequired ||
		reason == failure.BadRequest && c.http1 != nil ||
		reason.Unreachable() && c.owner.ToOnePod()
}

// Record implements exchange.Client.
func (c *Conn) Record(record *report.Request) {
	record.Direction = c.direction
	if record.Destination == "" {
		record.Destination = c.owner.DestinationName()
	}
	record.Client, record.Dialed, record.ClientID = c.Peer, c.Dialed, c.Identity
	c.factory.Observer.Request(record)
}

// recordRejection reports a request that was refused before it could become an exchange.
func (c *Conn) recordRejection(version message.Version, why failure.Failure) {
	switch why.Reason {
	case failure.HeadTooLarge:
		c.factory.Observer.Limit(report.LimitHeadSize)
	case failure.RequestTimeout:
		c.factory.Observer.Limit(report.LimitHeadTime)
	default:
	}
	record := c.factory.NewRecord(&message.Head{Version: version}, c.factory.Loop.Now())
	record.Failure = why
	if version == message.HTTP11 {
		record.Status = why.Reason.HTTPStatus()
	}
	c.Record(record)
}
