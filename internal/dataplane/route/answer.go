package route

import (
	"cmp"
	"net/netip"
	"strconv"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
)

// Answer returns the reply to an HTTP request whose route's action is mesh.Respond.
func (t *Target) Answer(request *message.Head, dialed netip.AddrPort) (reply *message.Head, body []byte) {
	answer := t.Route.Answer
	reply = &message.Head{Version: max(request.Version, message.HTTP11), Status: answer.Status, Phrase: message.Phrase(answer.Status)}
	if answer.Redirect != nil {
		_, origin := mesh.SplitTarget(request.Target)
		location := answer.Redirect.Location(cmp.Or(request.Scheme, "http"), cmp.Or(authorityOf(request), dialed.String()), origin)
		reply.Fields = append(reply.Fields, message.Field{Name: "location", Value: location})
	}
	reply.Fields = changeFields(reply.Fields, answer.Reply)
	if _, typed := reply.Get("content-type"); !typed && len(answer.Body) > 0 {
		reply.Fields = append(reply.Fields, message.Field{Name: "content-type", Value: "text/plain"})
	}
	// The reply to HEAD states the length that GET's would have.
	if !reply.Bodiless("GET") {
		reply.Fields = append(reply.Fields, message.Field{Name: "content-length", Value: strconv.Itoa(len(answer.Body))})
	}
	if reply.Bodiless(request.Method) {
		return reply, nil
	}
	reply.Length = int64(len(answer.Body))
	return reply, answer.Body
}
