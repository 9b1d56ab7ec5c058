package exchange

import (
	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

// Estimates in bytes: of an exchange with its two streams, and of a field apart from its text.
const (
	exchangeMemory = 2500
	fieldMemory    = 40
)

// HeadMemory estimates what an exchange with this one's head holds, apart from its bodies.
func (x *Exchange) HeadMemory() int64 { return headMemory(x.head) }

func headMemory(head *message.Head) int64 {
	text := int64(len(head.Method) + len(head.Target) + len(head.Scheme) + len(head.Authority))
	return exchangeMemory + max(text+fieldsMemory(head.Fields), int64(head.WireBytes))
}

func fieldsMemory(fields []message.Field) (bytes int64) {
	for i := range fields {
		bytes += int64(fieldMemory + len(fields[i].Name) + len(fields[i].Value))
	}
	return bytes
}

func (x *Exchange) addMemory(bytes int64) {
	x.memory += bytes
	x.factory.Memory.Requests += bytes
}

func (x *Exchange) finishForLackOfMemory() {
	x.factory.Observer.Limit(report.LimitRequests)
	x.Finish(failure.Failure{Reason: failure.Overloaded, Detail: "too many requests are open for the sidecar's memory"})
}
