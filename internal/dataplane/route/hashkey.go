package route

import (
	"net/netip"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
)

// hashKey returns the text that the hash balancer hashes, and whether the request has it.
func hashKey(key policy.HashKey, head *message.Head, source netip.Addr) (string, bool) {
	path, query, _ := strings.Cut(head.Target, "?")
	switch key.Source {
	case policy.HashHeader:
		return mesh.HeaderValue(head, key.Name)
	case policy.HashCookie:
		for i := range head.Fields {
			if head.Fields[i].Is("cookie") {
				if value, ok := pairValue(head.Fields[i].Value, ";", key.Name); ok {
					return strings.Trim(value, `"`), true
				}
			}
		}
		return "", false
	case policy.HashQuery:
		return pairValue(query, "&", key.Name)
	case policy.HashPath:
		return path, path != ""
	default:
		return source.String(), true
	}
}

func pairValue(list, separator, name string) (string, bool) {
	for pair := range strings.SplitSeq(list, separator) {
		if key, value, _ := strings.Cut(message.TrimSpace(pair), "="); key == name {
			return value, true
		}
	}
	return "", false
}
