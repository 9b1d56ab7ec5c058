package sim

import "time"

type eventKind uint8

const (
	requestStarts eventKind = iota
	attemptArrives
	workEnds
	replyArrives
)

type event struct {
	at      time.Duration
	kind    eventKind
	request *request
}

// agenda is a heap of events, earliest first. container/heap would allocate for each one.
type agenda []event

func (a *agenda) push(e event) {
	heap := append(*a, e)
	i := len(heap) - 1
	for ; i > 0 && e.at < heap[(i-1)/2].at; i = (i - 1) / 2 {
		heap[i] = heap[(i-1)/2]
	}
	heap[i], *a = e, heap
}

func (a *agenda) pop() event {
	heap := *a
	first, last := heap[0], heap[len(heap)-1]
	heap = heap[:len(heap)-1]
	*a = heap
	if len(heap) == 0 {
		return first
	}
	i := 0
	for child := 1; child < len(heap); child = 2*i + 1 {
		if child+1 < len(heap) && heap[child+1].at < heap[child].at {
			child++
		}
		if last.at <= heap[child].at {
			break
		}
		heap[i], i = heap[child], child
	}
	heap[i] = last
	return first
}
