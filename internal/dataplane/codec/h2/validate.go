package h2

import (
	"errors"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
)

var (
	errField       = errors.New("malformed field")
	errHopByHop    = errors.New("a connection-specific field")
	errPseudoField = errors.New("a pseudo-field is missing, repeated, misplaced or malformed")
	errDeclared    = errors.New("content-length is not one decimal number")
)

// PrepareFields checks fields as RFC 9113 §8.2 asks, and returns the length that they declare.
func PrepareFields(fields []message.Field) (length int64, err error) {
	length = message.UnknownLength
	for i := range fields {
		f := &fields[i]
		if !message.ValidLowerToken(f.Name) || !message.ValidValue(f.Value) {
			return 0, errField
		}
		switch f.Name {
		case "connection", "proxy-connection", "keep-alive", "transfer-encoding", "upgrade":
			return 0, errHopByHop
		case "te":
			if !strings.EqualFold(f.Value, "trailers") {
				return 0, errHopByHop
			}
		case "content-length":
			declared, ok := message.ParseLength(f.Value)
			if !ok || length != message.UnknownLength && declared != length {
				return 0, errDeclared
			}
			length = declared
		}
	}
	return length, nil
}

// PrepareRequest checks a request (RFC 9113 §8.3.1) and sets its Length.
func PrepareRequest(head *message.Head) (err error) {
	valid := message.ValidToken(head.Method) && (head.Authority == "" || message.ValidTarget(head.Authority))
	if head.Method == "CONNECT" {
		valid = valid && head.Authority != "" && head.Scheme == "" && head.Target == ""
	} else {
		valid = valid && message.ValidToken(head.Scheme) && message.ValidTarget(head.Target) &&
			(head.Target[0] == '/' || head.Target == "*")
	}
	if !valid {
		return errPseudoField
	}
	head.Length, err = PrepareFields(head.Fields)
	return err
}

// PrepareReply checks a reply and sets its Length.
func PrepareReply(head, request *message.Head) (err error) {
	if head.Status < 100 || head.Status > 999 || head.Status == 101 {
		return errPseudoField
	}
	head.Length, err = PrepareFields(head.Fields)
	if head.Bodiless(request.Method) {
		head.Length = 0
	}
	return err
}
