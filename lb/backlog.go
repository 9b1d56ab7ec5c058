package lb

import "time"

const (
	// A member has a backlog once backlogRun requests in a row have been given up there.
	backlogRun = 2
	// It is taken to last a round for each of them, up to backlogRounds. Then a request finds out.
	backlogRounds = 8
	// spillTrust is how long after a backlog the members are watched for another.
	spillTrust = 30 * time.Second
)

// backlog is the requests that were given up at a member since it last served one. Many servers go on
// working on them, but they are in nobody's count of load, so the member would look idle.
type backlog struct {
	requests int
	atRound  float64
}

func (b *Balancer) extendBacklog(m *member, a *attempt) {
	if a.number < m.newestSuccess || b.now-a.job.begunAt < b.latency.usual {
		// It was overtaken, or given up before a reply was due, so no queue held it.
		return
	}
	m.backlog.requests++
	m.backlog.atRound = b.rounds
	if m.backlog.requests >= backlogRun {
		b.spillUntil = b.now + spillTrust
	}
}

func (b *Balancer) backlogged(m *member) bool {
	return m.backlog.requests >= backlogRun && b.rounds-m.backlog.atRound < float64(min(m.backlog.requests, backlogRounds))
}

// spill returns a member that the guards keep requests from, if the chosen one would not answer in time, or nil.
//
// Such a request is lost at the chosen member, and makes those behind it late too. At the other it does no
// harm, and may succeed.
func (b *Balancer) spill(chosen *member, r *Request) *member {
	if b.now >= b.spillUntil || b.config.Algorithm != P2C || r.LongLived || r.Uniform || chosen.pool == nil || !b.tooFull(chosen) {
		return nil
	}
	members := chosen.pool.members
	if len(members) < 2 {
		return nil
	}
	m := members[b.random.IntN(len(members)-1)]
	if m == chosen {
		m = members[len(members)-1]
	}
	if r.tried(m) || !b.heldBack(m) || b.timingOut(m) && !b.timingOut(chosen) {
		return nil
	}
	return m
}

// tooFull reports whether a member's queue is too long for a new request to be answered in time.
func (b *Balancer) tooFull(m *member) bool {
	return b.backlogged(m) || b.queueEffect.matters() && !b.queueIsShort(m)
}

// heldBack reports whether a member gets less than its share because it has failed requests.
func (b *Balancer) heldBack(m *member) bool {
	return m.state == StateEjected || m.healthy() && (m.guards.trialsLeft > 0 || b.awaitsPeers(m) || b.excessErrors(m) > 0)
}
