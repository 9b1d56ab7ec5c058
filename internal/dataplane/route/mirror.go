package route

import (
	"slices"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
)

// Mirror is a cluster that gets copies of a route's requests.
type Mirror struct {
	*Target
	// Share is the part of the requests that are copied, from 0 to 1.
	Share      float64
	hostSuffix string
}

// CanMirror reports whether a request can be copied. A byte stream cannot, since it depends on its replies. Nor can
// a chunked request that offers an upgrade, since nothing tells where its body ends.
func CanMirror(head *message.Head) bool {
	return !head.OpensStream() && (!head.Tunnel || head.Length != message.UnknownLength)
}

// Copy returns the head to send to the mirror, given the request's own before any filter.
func (m *Mirror) Copy(request *message.Head) *message.Head {
	head := request.Clone()
	head.First = false
	if head.Tunnel {
		// The copy leaves out the offer to switch to HTTP/2, which its mirror must not accept.
		head.Tunnel = false
		head.Fields = slices.DeleteFunc(head.Fields, func(f message.Field) bool {
			return f.Is("upgrade") || f.Is("connection") || f.Is("http2-settings")
		})
	}
	m.FilterRequest(head)
	if authority := authorityOf(head); m.hostSuffix != "" && authority != "" {
		host, _ := mesh.SplitAuthority(authority)
		rewrite(head, host+m.hostSuffix+authority[len(host):], nil)
	}
	return head
}
