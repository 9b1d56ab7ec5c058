package lb

import "time"

const (
	retryMemory = 10 * time.Second
	// retryFloor is the number of recent retries that even a quiet caller may have.
	retryFloor = 10
)

// retryBudget counts recent first attempts and retries. All counts fade at one rate, so a bound on
// their ratio at each moment also bounds the ratio of their totals.
type retryBudget struct {
	// granted counts retries, and paid those that the budget has covered.
	requests, granted, paid float64
	at                      time.Duration
	// debt counts the retries that were granted under retryFloor alone. They are charged to the budget
	// once it has room.
	debt float64
}

func (r *retryBudget) age(now time.Duration) {
	if now-r.at >= tickEvery {
		left := fade(now-r.at, retryMemory)
		r.requests, r.granted, r.paid, r.at = r.requests*left, r.granted*left, r.paid*left, now
	}
}

// AllowRetry reports whether the budget has room for one more retry, and if so takes it.
func (b *Balancer) AllowRetry(now time.Time) bool {
	if b.config.RetryBudget <= 0 {
		return true
	}
	b.advance(now)
	r := &b.retries
	r.age(b.now)
	room := max(0, b.config.RetryBudget*r.requests-r.paid)
	if room < r.debt+1 && r.granted+1 > retryFloor {
		return false
	}
	payment := min(room, r.debt+1)
	r.granted, r.paid, r.debt = r.granted+1, r.paid+payment, min(retryFloor, r.debt+1-payment)
	return true
}
