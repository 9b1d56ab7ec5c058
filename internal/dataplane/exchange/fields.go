package exchange

import (
	"slices"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
)

// NoGRPCStatus is the gRPC status of a reply that has none.
const NoGRPCStatus = -1

// readGRPCStatus takes it from the fields that end a reply.
func (x *Exchange) readGRPCStatus(fields []message.Field) {
	if x.head.Version != message.HTTP2 {
		return
	}
	if code := grpcStatusOf(fields); code != NoGRPCStatus {
		x.grpcStatus = code
	}
}

func grpcStatusOf(fields []message.Field) int {
	for i := range fields {
		if fields[i].Name == "grpc-status" {
			if code, ok := message.ParseLength(fields[i].Value); ok && code < 1<<10 {
				return int(code)
			}
		}
	}
	return NoGRPCStatus
}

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
