package sim

import "time"

type eventKind uint8

const (
	requestStarts eventKind = iota
	attemptArrives
	workEnds
	replyArrives
	pollEnds
	timeoutExpires
	rolloutSteps
)

type event struct {
	at      time.Duration
	kind    eventKind
	request *request
}

// eventQueue is a heap of events, earliest first. container/heap would allocate for each one.
type eventQueue []event

func (q *eventQueue) push(e event) {
	heap := append(*q, e)
	i := len(heap) - 1
	for ; i > 0 && e.at < heap[(i-1)/2].at; i = (i - 1) / 2 {
		heap[i] = heap[(i-1)/2]
	}
	heap[i], *q = e, heap
}

func (q *eventQueue) pop() event {
	heap := *q
	first, last := heap[0], heap[len(heap)-1]
	heap = heap[:len(heap)-1]
	*q = heap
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
