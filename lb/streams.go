package lb

import (
	"math"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"
)

const (
	// A path is expected to be long-lived after longLivedRun such requests with no quick one between.
	longLivedRun = 3
	// The paths are forgotten when there has been no other request for longPathTrust. With no short
	// calls to keep apart from them, long requests are the work.
	longPathTrust = 10 * time.Second
	// rememberedPaths bounds the paths that are kept.
	rememberedPaths = 8

	// streamReportMemory is the longest that a reported number of streams takes to fade. It fades sooner
	// if streams are short.
	streamReportMemory = 10 * time.Second
	// floorRise is how long the least load that a member has reported takes to follow a lasting rise.
	floorRise = 10 * time.Second
)

// longPaths is the paths whose latest requests turned out to be long-lived, as long polls and gRPC
// watches do. Nothing in such a request says so in advance.
type longPaths struct {
	paths [rememberedPaths]longPath
	count int
	// otherAt is when a request on any other path last began.
	otherAt time.Duration
}

type longPath struct {
	hash uint64
	run  int
}

// find returns a path's place, or -1. It costs nothing while no request has been long-lived.
func (l *longPaths) find(path string) int {
	if l.count == 0 {
		return -1
	}
	hash := xxhash.Sum64String(path)
	return slices.IndexFunc(l.paths[:l.count], func(p longPath) bool { return p.hash == hash })
}

// classify notes a new request, and reports whether it is expected to be long-lived.
func (l *longPaths) classify(now time.Duration, path string) bool {
	i := l.find(path)
	if i >= 0 && l.paths[i].run >= longLivedRun {
		if now-l.otherAt < longPathTrust {
			return true
		}
		l.count = 0
	}
	l.otherAt = now
	return false
}

func (l *longPaths) add(path string) {
	if path == "" {
		return
	}
	i := l.find(path)
	if i < 0 {
		l.count = min(l.count+1, rememberedPaths)
		i = l.count - 1
		l.paths[i] = longPath{hash: xxhash.Sum64String(path)}
	}
	l.paths[i].run++
	// The most frequent paths move to the front, and a new one replaces the last.
	if i > 0 && l.paths[i].run > l.paths[i-1].run {
		l.paths[i], l.paths[i-1] = l.paths[i-1], l.paths[i]
	}
}

func (l *longPaths) remove(path string) {
	if i := l.find(path); i >= 0 {
		copy(l.paths[i:], l.paths[i+1:l.count])
		l.count--
	}
}

// expireWork stops counting a member's requests as work once they have turned out to be long-lived.
func (b *Balancer) expireWork(m *member) {
	limit := b.ordinary.longLived()
	for job := m.jobs.overdue(b.now, limit); job != nil; job = m.jobs.overdue(b.now, limit) {
		b.moveJob(m, job, jobLongLived)
		b.longPaths.add(job.path)
	}
}

// moveJob changes a request's state, and keeps the totals in step.
func (b *Balancer) moveJob(m *member, job *Job, to jobState) {
	if b.config.Algorithm == Hash {
		m.occupancy.advance(b.now, m.jobs.work)
		b.occupancy.advance(b.now, b.work)
	}
	b.work -= m.jobs.work
	m.jobs.move(job, to)
	b.work += m.jobs.work
}

// learnDuration learns from an attempt that the application has answered.
func (b *Balancer) learnDuration(m *member, a *attempt) {
	duration := b.now - a.job.begunAt
	switch {
	case a.stream:
		b.streamLife.add(float64(duration), loadMemory)
	case a.job.state != jobLongLived, duration < longLivedAfter/2:
		b.longPaths.remove(a.job.path)
	}
	if !a.job.declared {
		b.ordinary.add(b.now, duration)
	}
	m.jobs.noteAnswer(&a.job)
}

// loadReport is the last load that a member reported.
type loadReport struct {
	// load is -1 if there has been no report.
	load int
	// othersWork and othersStreams are the parts that were not this caller's.
	othersWork, othersStreams int
	// floor is the least load of other callers that the member has lately reported, if it combines work and streams.
	floor float64
	at    time.Duration
}

// noteReport records the load that came with a reply, and returns the part of it that is work.
func (b *Balancer) noteReport(m *member, a *attempt, reply Reply) int {
	ownWork, ownStreams := m.jobs.besides(&a.job)
	report := loadReport{at: b.now}
	work, streams := reply.Load, reply.Streams
	if streams >= 0 {
		m.combines = reply.Combined
	} else {
		streams = ownStreams + m.report.othersStreams
	}
	if m.combines {
		// Queues come and go, so the load that never goes away is taken to be streams.
		others := float64(max(0, reply.Load-ownWork-ownStreams))
		report.floor = others
		if m.report.load >= 0 {
			report.floor = min(others, others+(m.report.floor-others)*fade(b.now-m.report.at, floorRise))
		}
		// The floor is too low by as many of this caller's requests as were still on their way at the time.
		streams = min(reply.Load, ownStreams+int(min(others, report.floor+min(report.floor, float64(ownWork)))))
		work -= streams
	}
	report.load = work + streams
	report.othersWork, report.othersStreams = max(0, work-ownWork), max(0, streams-ownStreams)
	if report.othersStreams > 0 || b.othersStreams.samples > 0 {
		b.othersStreams.add(float64(report.othersStreams), loadMemory)
	}
	m.report = report
	return work
}

// uncounted is the streams that a member would add to its count of work, if it combines the two.
func (m *member) uncounted() int {
	if !m.combines {
		return 0
	}
	return m.jobs.streams + m.report.othersStreams
}

// streamsOfOthers estimates the long-lived requests that other callers have at a member.
func (b *Balancer) streamsOfOthers(m *member) float64 {
	usual := b.othersStreams.mean
	if m.report.load < 0 {
		return math.Round(usual)
	}
	memory := streamReportMemory
	if b.streamLife.samples > 0 {
		memory = max(1, min(memory, time.Duration(reportLatencies*b.streamLife.mean)))
	}
	return math.Round(usual + (float64(m.report.othersStreams)-usual)*fade(b.now-m.report.at, memory))
}
