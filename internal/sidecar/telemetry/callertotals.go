package telemetry

import (
	"maps"
	"strconv"
	"strings"
	"time"
)

const (
	// maxCallerLabels bounds the caller label. Further callers count as overflowName.
	maxCallerLabels = 256
	// idleLabel is how long a name must have been unused to give up its place, as those of finished Jobs do.
	idleLabel = 10 * time.Minute
)

type callerLabels struct {
	caller string
	mtls   bool
}

// callerTotals counts requests by the caller's name. Unlike the counts of single callers, these never
// go down when an address is forgotten or changes hands.
type callerTotals struct {
	byLabels map[callerLabels]*callerTotal
	// expiredAt is when idle names were last looked for.
	expiredAt time.Time
}

type callerTotal struct {
	counts [outcomeCount]uint64
	used   time.Time
}

// of returns the total for a name. A caller must ask again in each slot in which it counts, or its total may have been dropped.
func (t *callerTotals) of(labels callerLabels, now time.Time) *callerTotal {
	if t.byLabels == nil {
		t.byLabels = map[callerLabels]*callerTotal{}
	}
	if t.byLabels[labels] == nil && len(t.byLabels) >= maxCallerLabels {
		t.expireIdle(now)
		if len(t.byLabels) >= maxCallerLabels && labels.caller != unmeshedCaller {
			labels.caller = overflowName
		}
	}
	total := t.byLabels[labels]
	if total == nil {
		total = &callerTotal{}
		t.byLabels[callerLabels{strings.Clone(labels.caller), labels.mtls}] = total
	}
	total.used = now
	return total
}

func (t *callerTotals) expireIdle(now time.Time) {
	if now.Sub(t.expiredAt) >= time.Minute {
		t.expiredAt = now
		maps.DeleteFunc(t.byLabels, func(_ callerLabels, total *callerTotal) bool { return now.Sub(total.used) >= idleLabel })
	}
}

func (out output) callers(totals map[callerLabels][outcomeCount]uint64) {
	for labels, counts := range totals {
		for result, count := range counts {
			out.putNonZero(callerRequests, count, labels.caller, strconv.FormatBool(labels.mtls), outcomeNames[result])
		}
	}
}
