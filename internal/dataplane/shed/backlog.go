package shed

import (
	"cmp"
	"slices"
	"time"
)

// witnesses is how many of the latest answers place the front. Their median does, so that the odd request
// that skips the application's queue, such as a scrape of its metrics, does not hide that queue.
const witnesses = 5

// backlog counts the requests that were admitted after the newest one that the application has answered.
//
// That differs from the number in flight in two ways. A request that later ones have overtaken is not
// waiting in a queue, so long polls, streams and costly calls drop out. A request that its client has
// abandoned stays in, since the application may still have it in its queue.
type backlog struct {
	// newest is the last request that was admitted, and front the serial up to which the application has got.
	newest Ticket
	front  uint64
	// newestAnswered is set once newest has been answered, which shows that nothing is queued.
	newestAnswered bool
	recent         [witnesses]sample
	answers        uint64
}

func (b *backlog) size() int {
	// The median runs this far behind the answers of an application that works in order.
	lag := min(b.answers, witnesses/2)
	return max(0, int(b.newest.serial-b.front)-int(lag))
}

func (b *backlog) add(now time.Duration) Ticket {
	b.newest, b.newestAnswered = Ticket{serial: b.newest.serial + 1, at: now, backlog: b.size() + 1}, false
	return b.newest
}

func (b *backlog) overtaken(t Ticket) bool { return t.serial <= b.front }

// answer returns the request that is the new front, if the front has advanced.
func (b *backlog) answer(s sample) (front sample, advanced bool) {
	b.newestAnswered = b.newestAnswered || s.serial == b.newest.serial
	b.recent[b.answers%witnesses] = s
	b.answers++
	sorted := b.recent
	slices.SortFunc(sorted[:], func(x, y sample) int { return cmp.Compare(x.serial, y.serial) })
	front = sorted[witnesses/2]
	if b.overtaken(front.Ticket) {
		return sample{}, false
	}
	b.front = front.serial
	return front, true
}
