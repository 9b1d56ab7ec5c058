package telemetry

import (
	"encoding/json"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

const (
	// maxTextBytes bounds each text that a peer chose, and with it the time that the data path spends on a record.
	maxTextBytes = 1 << 10
	// maxHeaderBytes bounds the headers of one record.
	maxHeaderBytes = 8 << 10
)

// newRecord shares r's strings, so it must be encoded before the data path goes on.
func newRecord(r *report.Request, shownQuery []string) api.Record {
	requestID, _ := r.Head.Get("x-request-id")
	record := api.Record{
		Time: r.Start, Direction: string(r.Direction), Destination: r.Destination, Cluster: r.Cluster,
		Client: r.Client, ClientID: r.ClientID, Dialed: r.Dialed,
		Protocol: r.Head.Version.String(), Method: clip(r.Head.Method), Host: clip(withoutUser(r.Head.Host())),
		Path: redactTarget(clip(r.Head.Target), shownQuery), TraceID: clip(traceID(r.Head)), RequestID: clip(requestID),
		Status: r.Status, Error: r.Failure.Reason.String(), Side: string(r.Failure.Reason.Side()), Detail: RedactURLs(clip(r.Failure.Detail)),
		Seconds: r.Duration.Seconds(), SidecarSeconds: r.SidecarTime.Seconds(),
		RequestBytes: r.RequestBytes, ReplyBytes: r.ReplyBytes,
	}
	if routing := r.Routing; routing != nil {
		record.Route, record.Rule, record.Backend, record.MirrorOf = routing.Route, routing.Rule, routing.Backend, routing.MirrorOf
	}
	if r.GRPCStatus >= 0 {
		record.GRPCStatus = failure.GRPCStatusName(r.GRPCStatus)
	}
	for _, a := range r.Attempts {
		attempt := api.Attempt{
			Status: a.Status, Error: a.Failure.Reason.String(), Detail: RedactURLs(clip(a.Failure.Detail)), Seconds: a.Duration.Seconds(),
			HandedBack: IsHandBack(a.Failure), Hedge: a.Hedge, Lost: a.Lost,
		}
		if e := a.Endpoint; e != nil {
			attempt.Address, attempt.Pod, attempt.Node, attempt.MTLS = e.Address, e.Pod, e.Node, e.Identity != ""
		}
		record.Attempts = append(record.Attempts, attempt)
	}
	return record
}

func viewHeaders(fields []message.Field, shownQuery []string) []api.Header {
	headers, size := make([]api.Header, 0, len(fields)), 0
	for _, field := range fields {
		field.Name, field.Value = clip(field.Name), clip(field.Value)
		size += len(field.Name) + len(field.Value)
		if size > maxHeaderBytes {
			return append(headers, api.Header{Name: "…", Value: "further headers left out"})
		}
		headers = append(headers, api.Header{Name: field.Name, Value: redactField(field, shownQuery)})
	}
	return headers
}

func encodeLine(record api.Record) []byte {
	line, _ := json.Marshal(record) // A Record holds nothing that JSON cannot.
	return append(line, '\n')
}

func clip(text string) string {
	if len(text) > maxTextBytes {
		return text[:maxTextBytes] + "…"
	}
	return text
}

func withoutUser(authority string) string { return authority[strings.LastIndexByte(authority, '@')+1:] }

// traceID reads W3C's traceparent, or either form of B3.
func traceID(head *message.Head) string {
	if parent, ok := head.Get("traceparent"); ok {
		_, rest, _ := strings.Cut(parent, "-")
		id, _, _ := strings.Cut(rest, "-")
		return id
	}
	if single, ok := head.Get("b3"); ok {
		// Without a dash it is only a sampling decision.
		if id, _, ok := strings.Cut(single, "-"); ok {
			return id
		}
	}
	id, _ := head.Get("x-b3-traceid")
	return id
}
