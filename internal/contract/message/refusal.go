package message

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
)

// phrases has the reason phrase of each standard status that a failure or a redirect maps to.
var phrases = map[int]string{
	200: "OK",
	301: "Moved Permanently",
	302: "Found",
	303: "See Other",
	307: "Temporary Redirect",
	308: "Permanent Redirect",
	400: "Bad Request",
	403: "Forbidden",
	404: "Not Found",
	408: "Request Timeout",
	429: "Too Many Requests",
	431: "Request Header Fields Too Large",
	500: "Internal Server Error",
	502: "Bad Gateway",
	503: "Service Unavailable",
	504: "Gateway Timeout",
}

// Phrase returns the reason phrase for a reply of the sidecar's own. It may be empty, which HTTP/1 allows.
func Phrase(status int) string { return phrases[status] }

// Refusal returns the reply that the sidecar itself gives to a request that failed.
func Refusal(request *Head, why failure.Failure) (reply *Head, body []byte) {
	text := "outrigger: " + why.Error()
	reason := Field{Name: ErrorField, Value: why.Reason.String()}
	if request.IsGRPC() {
		return &Head{Version: HTTP2, Status: 200, Fields: []Field{
			{Name: "content-type", Value: "application/grpc"},
			{Name: "grpc-status", Value: strconv.Itoa(why.GRPCStatus())},
			{Name: "grpc-message", Value: percentEncode(text)},
			reason,
		}}, nil
	}
	body = []byte(text + "\n")
	status := why.Reason.HTTPStatus()
	reply = &Head{Version: max(request.Version, HTTP11), Status: status, Phrase: phrases[status], Fields: []Field{
		{Name: "content-type", Value: "text/plain; charset=utf-8"},
		{Name: "content-length", Value: strconv.Itoa(len(body))},
		reason,
	}}
	if why.RetryAfter > 0 {
		reply.Fields = append(reply.Fields, Field{Name: "retry-after", Value: strconv.Itoa(int(why.RetryAfter))})
	}
	if request.Method == "HEAD" {
		return reply, nil
	}
	reply.Length = int64(len(body))
	return reply, body
}

// RefusalTrailers returns the trailers that end a gRPC reply which failed after it had begun.
func RefusalTrailers(request *Head, why failure.Failure) []Field {
	reply, _ := Refusal(request, why)
	return reply.Fields[1:]
}

// Refuse sends the Refusal on a stream that has had no final reply.
func Refuse(stream Stream, request *Head, why failure.Failure) (status int) {
	reply, body := Refusal(request, why)
	reply.Terms.Load = why.Load
	stream.SendHead(reply, body == nil)
	if body != nil {
		stream.SendData(body, true)
	}
	return reply.Status
}

// percentEncode escapes a grpc-message.
func percentEncode(text string) string {
	var out strings.Builder
	for _, c := range []byte(text) {
		if c < ' ' || c > '~' || c == '%' {
			fmt.Fprintf(&out, "%%%02X", c)
		} else {
			out.WriteByte(c)
		}
	}
	return out.String()
}
