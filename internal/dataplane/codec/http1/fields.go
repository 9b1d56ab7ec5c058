package http1

import (
	"errors"
	"slices"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
)

var (
	errLength     = errors.New("Content-Length is not one decimal number")
	errBothFrames = errors.New("Content-Length together with Transfer-Encoding")
	errCoding     = errors.New("Transfer-Encoding must be chunked, once, and needs HTTP/1.1")
	errHost       = errors.New("the Host field is missing or repeated")
	errUnasked    = errors.New("101 for a protocol that the request did not offer")
)

// role is what a field means to HTTP/1 itself.
type role uint8

const (
	endToEnd role = iota
	host
	contentLength
	transferEncoding
	connection
	upgrade
	te
	otherHopByHop
)

func roleOf(f *message.Field) role {
	var name string
	var r role
	switch len(f.Name) {
	case len("te"):
		name, r = "te", te
	case len("host"):
		name, r = "host", host
	case len("upgrade"):
		name, r = "upgrade", upgrade
	case len("connection"):
		name, r = "connection", connection
		if f.Name[0]|0x20 == 'k' {
			name, r = "keep-alive", otherHopByHop
		}
	case len("content-length"):
		name, r = "content-length", contentLength
		if f.Name[0]|0x20 == 'h' {
			name, r = "http2-settings", otherHopByHop
		}
	case len("proxy-connection"):
		name, r = "proxy-connection", otherHopByHop
	case len("transfer-encoding"):
		name, r = "transfer-encoding", transferEncoding
	default:
		return endToEnd
	}
	if f.Is(name) {
		return r
	}
	return endToEnd
}

// survey is what a head's fields say about its framing and its connection.
type survey struct {
	length                int64
	lengths, hosts        int
	badLength             bool
	codings, chunked      int
	endsChunked           bool
	close, keepAlive      bool
	upgradeNamed, upgrade bool
	named                 []string
	// needsEdit is false for the common head, which goes on exactly as it came.
	needsEdit bool
}

func (s *survey) take(fields []message.Field) {
	for i := range fields {
		r := roleOf(&fields[i])
		s.needsEdit = s.needsEdit || r >= connection
		switch value := fields[i].Value; r {
		case host:
			s.hosts++
		case contentLength:
			for item := range message.Items(value) {
				length, ok := message.ParseLength(item)
				s.badLength = s.badLength || !ok || s.lengths > 0 && length != s.length
				s.length = length
				s.lengths++
			}
		case transferEncoding:
			for item := range message.Items(value) {
				s.codings++
				s.endsChunked = message.SameToken(item, "chunked")
				if s.endsChunked {
					s.chunked++
				}
			}
		case connection:
			s.takeOptions(value)
		case upgrade:
			s.upgrade = s.upgrade || withoutH2C(value) != ""
		default:
		}
	}
	s.needsEdit = s.needsEdit || s.lengths > 1
}

func (s *survey) takeOptions(value string) {
	for item := range message.Items(value) {
		switch {
		case message.SameToken(item, "close"):
			s.close = true
		case message.SameToken(item, "keep-alive"):
			s.keepAlive = true
		case message.SameToken(item, "upgrade"):
			s.upgradeNamed = true
		case item != "" && len(s.named) < message.MaxFields:
			s.named = append(s.named, item)
		}
	}
}

func (s *survey) persistent(version message.Version) bool {
	return !s.close && (version == message.HTTP11 || s.keepAlive)
}

// withoutH2C drops an offer of HTTP/2, after which requests would pass unparsed.
func withoutH2C(offers string) string {
	var kept []string
	dropped := false
	for offer := range message.Items(offers) {
		if protocol := protocolName(offer); message.SameToken(protocol, "h2c") || message.SameToken(protocol, "h2") || message.SameToken(protocol, "http") {
			dropped = true
		} else if offer != "" {
			kept = append(kept, offer)
		}
	}
	if !dropped && len(kept) > 0 {
		return offers
	}
	return strings.Join(kept, ", ")
}

func protocolName(offer string) string {
	name, _, _ := strings.Cut(offer, "/")
	return name
}

// edit removes the hop-by-hop fields (RFC 9110 §7.6.1). Framing fields and Host stay even if Connection lists them.
// If option is not empty, it is the one option of Connection that stays.
func (s *survey) edit(head *message.Head, option string, keepUpgrade bool) {
	kept, lengthKept := head.Fields[:0], s.codings > 0
	for _, f := range head.Fields {
		keep := true
		switch roleOf(&f) {
		case endToEnd:
			keep = f.Is(message.ErrorField) || !slices.ContainsFunc(s.named, f.Is)
		case contentLength:
			keep, lengthKept = !lengthKept, true
			first, _, _ := strings.Cut(f.Value, ",")
			f.Value = message.TrimSpace(first)
		case connection:
			f.Value, keep = findItem(f.Value, option)
			if keep {
				option = ""
			}
		case upgrade:
			f.Value = withoutH2C(f.Value)
			keep = keepUpgrade && f.Value != ""
		case te:
			f.Value, keep = findItem(f.Value, "trailers")
		case otherHopByHop:
			keep = false
		case host, transferEncoding:
		}
		if keep {
			kept = append(kept, f)
		}
	}
	head.Fields = kept
}

// findItem returns wanted as the list spells it.
func findItem(list, wanted string) (string, bool) {
	for item := range message.Items(list) {
		if wanted != "" && message.SameToken(item, wanted) {
			return item, true
		}
	}
	return "", false
}

// PrepareRequest checks a request's framing (RFC 9112 §6.3), sets Length and Tunnel from its fields,
// and removes those that are hop-by-hop. It reports whether the client wants its connection kept.
func PrepareRequest(head *message.Head) (persistent bool, err error) {
	var s survey
	s.take(head.Fields)
	switch {
	case s.badLength:
		return false, errLength
	case s.codings > 0 && s.lengths > 0:
		return false, errBothFrames
	case s.codings > 1 || s.codings != s.chunked || s.codings > 0 && head.Version == message.HTTP10:
		return false, errCoding
	case s.hosts > 1 || s.hosts == 0 && head.Version == message.HTTP11 && head.Method != "CONNECT":
		return false, errHost
	}
	head.Length = s.length
	if s.chunked > 0 {
		head.Length = message.UnknownLength
	}
	offers := s.upgrade && s.upgradeNamed && head.Version == message.HTTP11 && s.chunked == 0
	head.Tunnel = offers || head.Method == "CONNECT" && s.chunked == 0
	persistent = s.persistent(head.Version)
	if s.needsEdit {
		var option string
		if offers {
			option = "upgrade"
		} else if persistent && head.Version == message.HTTP10 {
			option = "keep-alive"
		}
		s.edit(head, option, offers)
	}
	return persistent, nil
}

// PrepareReply does for a reply what PrepareRequest does for a request. It also reports whether the
// body is chunked: one of unknown length that is not ends with the connection.
func PrepareReply(head, request *message.Head) (persistent, chunked bool, err error) {
	var s survey
	s.take(head.Fields)
	if s.chunked > 1 && s.chunked == s.codings {
		head.Fields, s.chunked, s.codings = chunkedOnce(head.Fields), 1, 1
	}
	if s.badLength && !s.endsChunked {
		return false, false, errLength // with chunks the length is not used, and is removed below
	}
	switching := head.Status == 101
	if switching && !accepts(head, request) {
		return false, false, errUnasked
	}
	head.Tunnel = switching || request.Tunnel && request.Method == "CONNECT" && head.Status/100 == 2
	persistent = s.persistent(head.Version)
	switch {
	case head.Tunnel:
		head.Length, persistent = message.UnknownLength, false
	case head.Bodiless(request.Method):
		head.Length = 0
	case s.chunked > 1 || s.codings > 0 && head.Version == message.HTTP10:
		return false, false, errCoding
	case s.codings > 0:
		head.Length, chunked = message.UnknownLength, s.endsChunked
		persistent = persistent && chunked && s.lengths == 0
	case s.lengths > 0:
		head.Length = s.length
	default:
		head.Length, persistent = message.UnknownLength, false
	}
	if s.needsEdit || s.codings > 0 && s.lengths > 0 {
		var option string
		if switching {
			option = "upgrade"
		}
		// A 426 has to name the protocols that it asks for (RFC 9110 §15.5.22).
		s.edit(head, option, switching || head.Status == 426)
	}
	return persistent, chunked, nil
}

// chunkedOnce leaves a single "Transfer-Encoding: chunked". Gateways repeat it without chunking twice.
func chunkedOnce(fields []message.Field) []message.Field {
	kept, seen := fields[:0], false
	for _, f := range fields {
		if roleOf(&f) == transferEncoding {
			if seen {
				continue
			}
			f.Value, seen = "chunked", true
		}
		kept = append(kept, f)
	}
	return kept
}

// accepts reports whether a 101 answers an offer. Servers that leave out Upgrade exist, and work.
func accepts(reply, request *message.Head) bool {
	if _, offered := request.Get("upgrade"); !offered || !request.Tunnel {
		return false
	}
	chosen, named := reply.Get("upgrade")
	if !named {
		return true
	}
	chosen, _, _ = strings.Cut(chosen, ",")
	for _, f := range request.Fields {
		if !f.Is("upgrade") {
			continue
		}
		for offer := range message.Items(f.Value) {
			if strings.EqualFold(protocolName(offer), protocolName(message.TrimSpace(chosen))) {
				return true
			}
		}
	}
	return false
}

// endsChunked reports whether the last transfer coding of a prepared head is chunked.
func endsChunked(head *message.Head) bool {
	if head.Length != message.UnknownLength || head.Tunnel {
		return false
	}
	var s survey
	s.take(head.Fields)
	return s.endsChunked
}

// PrepareTrailers removes the fields that only a head may have (RFC 9110 §6.5.1).
func PrepareTrailers(fields []message.Field) []message.Field {
	return slices.DeleteFunc(fields, func(f message.Field) bool { return roleOf(&f) != endToEnd })
}
