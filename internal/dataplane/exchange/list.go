package exchange

import "iter"

// List holds exchanges that are in progress. The zero value is empty.
type List struct{ first *Exchange }

func (l *List) add(x *Exchange) {
	x.list, x.next = l, l.first
	if x.next != nil {
		x.next.previous = x
	}
	l.first = x
}

func (l *List) remove(x *Exchange) {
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

// All walks the list. Collect it first if the walk may finish an exchange.
func (l *List) All() iter.Seq[*Exchange] {
	return func(yield func(*Exchange) bool) {
		for x := l.first; x != nil && yield(x); x = x.next {
		}
	}
}
