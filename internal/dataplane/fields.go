package dataplane

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
)

const noGRPCStatus = -1

// withoutClientID removes the identity field and its look-alikes: CGI-style servers read '_', and
// some any punctuation, as '-'.
func withoutClientID(fields []message.Field) []message.Field {
	for i := range fields {
		if looksLikeClientID(fields[i].Name) {
			return slices.DeleteFunc(fields, func(f message.Field) bool { return looksLikeClientID(f.Name) })
		}
	}
	return fields
}

func looksLikeClientID(name string) bool {
	if len(name) != len(message.ClientIDField) {
		return false
	}
	for i, want := range []byte(message.ClientIDField) {
		lower := name[i] | 0x20
		alphanumeric := 'a' <= lower && lower <= 'z' || '0' <= name[i] && name[i] <= '9'
		if want == '-' && alphanumeric || want != '-' && lower != want {
			return false
		}
	}
	return true
}

func changeFields(fields []message.Field, changes []mesh.HeaderChange) []message.Field {
	for _, change := range changes {
		_, present := message.Lookup(fields, change.Name)
		if change.Action == mesh.AddHeaderIfAbsent && present || change.Action == mesh.ReplaceHeaderIfPresent && !present {
			continue
		}
		if change.Action != mesh.AppendHeader {
			fields = slices.DeleteFunc(fields, func(f message.Field) bool { return f.Is(change.Name) })
		}
		if change.Action != mesh.RemoveHeader {
			fields = append(fields, message.Field{Name: change.Name, Value: change.Value})
		}
	}
	return fields
}

func hashKey(key policy.HashKey, head *message.Head, source netip.Addr) (string, bool) {
	path, query, _ := strings.Cut(head.Target, "?")
	switch key.Source {
	case policy.HashHeader:
		return headerValue(head, key.Name)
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

// headerValue finds pseudo-headers too, in HTTP/1 as in HTTP/2.
func headerValue(head *message.Head, name string) (value string, found bool) {
	switch {
	case name == ":authority" || strings.EqualFold(name, "host"):
		value = head.Host()
	case name == ":path":
		value = head.Target
	case name == ":method":
		value = head.Method
	case name == ":scheme":
		value = cmp.Or(head.Scheme, "http")
	default:
		return head.Get(name)
	}
	return value, value != ""
}

func pairValue(list, separator, name string) (string, bool) {
	for pair := range strings.SplitSeq(list, separator) {
		if key, value, _ := strings.Cut(message.TrimSpace(pair), "="); key == name {
			return value, true
		}
	}
	return "", false
}

func grpcStatus(fields []message.Field) int {
	for i := range fields {
		if fields[i].Name == "grpc-status" {
			if code, ok := message.ParseLength(fields[i].Value); ok && code < 1<<10 {
				return int(code)
			}
		}
	}
	return noGRPCStatus
}
