package dataplane

import "github.com/outrigger-mesh/outrigger/internal/contract/message"

const (
	// exchangeWeight covers an exchange with its two streams, and fieldWeight a field's place in a head.
	exchangeWeight = 2500
	fieldWeight    = 40
	// Open requests may weigh a third of the budget. Those with a heavy head stop at an eighth, so
	// that a flood of them leaves room for ordinary ones.
	allShare    = 3
	heavyShare  = 8
	heavyWeight = 8 << 10
)

func weigh(head *message.Head) int64 {
	text := int64(len(head.Method) + len(head.Target) + len(head.Scheme) + len(head.Authority))
	return exchangeWeight + max(text+weighFields(head.Fields), int64(head.WireBytes))
}

func weighFields(fields []message.Field) (weight int64) {
	for i := range fields {
		weight += int64(fieldWeight + len(fields[i].Name) + len(fields[i].Value))
	}
	return weight
}

// exchangeList holds the exchanges in progress.
type exchangeList struct {
	first  *exchange
	weight int64
}

func (l *exchangeList) add(x *exchange) {
	l.burden(x, weigh(x.head))
	if x.next = l.first; x.next != nil {
		x.next.previous = x
	}
	l.first = x
}

func (l *exchangeList) burden(x *exchange, weight int64) {
	x.weight += weight
	l.weight += weight
}

func (l *exchangeList) remove(x *exchange) {
	l.weight -= x.weight
	if x.next != nil {
		x.next.previous = x.previous
	}
	if x.previous != nil {
		x.previous.next = x.next
	} else {
		l.first = x.next
	}
	x.previous, x.next = nil, nil
}

// snapshot returns a copy, for a walk that may finish some of them.
func (l *exchangeList) snapshot() (all []*exchange) {
	for x := l.first; x != nil; x = x.next {
		all = append(all, x)
	}
	return all
}

// overweight reports whether x, which is in the list, is one too many.
func (l *exchangeList) overweight(x *exchange, budget int64) bool {
	return l.weight > budget/allShare || x.weight > heavyWeight && l.weight > budget/heavyShare
}
