package lb

import "time"

const (
	// A request is long-lived once it has lasted longLivedAfter, and longLivedDurations times as long as
	// an ordinary request does.
	longLivedAfter     = time.Second
	longLivedDurations = 8
	// The estimate of an ordinary duration moves by a few parts in durationSteps, once in durationSampleEvery.
	// It is slow so that a queue, which makes every request longer for a while, does not change it much.
	durationSteps       = 32
	durationSampleEvery = 500 * time.Millisecond
)

// Load counts the requests in flight at a receiver, in the way that callers' balancers expect it to be
// reported: work apart from long-lived streams, which are mostly idle.
//
// A request is work until it has lasted unusually long. If its reply has not begun by then, it stays work
// until a much later request has been answered, since it may be waiting in a queue and not be a long poll.
//
// The zero value is ready for use. A Load is not safe for concurrent use.
type Load struct {
	epoch    time.Time
	jobs     jobs
	ordinary ordinaryDuration
}

// Job is one request in a Load. It must not be copied between Begin and End.
type Job struct {
	previous, next *Job
	state          jobState
	// declared says that the request was known to be long-lived when it began.
	declared, replied  bool
	begunAt, repliedAt time.Duration
	// path is set only by a Balancer, which learns from it.
	path string
}

type jobState uint8

const (
	jobEnded jobState = iota
	jobWaiting
	jobReplying
	jobLongLived
)

// Begin counts a request. longLived says that it is known to be a stream, such as a WebSocket.
func (l *Load) Begin(now time.Time, job *Job, longLived bool) {
	if l.epoch.IsZero() {
		l.epoch = now
	}
	l.jobs.begin(now.Sub(l.epoch), job, longLived)
}

// Replied says that a request's reply begins. It returns the Count of the other requests, to be
// reported with that reply.
func (l *Load) Replied(now time.Time, job *Job) (work, streams int) {
	at := now.Sub(l.epoch)
	l.jobs.replied(at, job)
	l.jobs.noteAnswer(job)
	l.expire(at)
	return l.jobs.besides(job)
}

// End stops counting a request. It does nothing if the request is not being counted.
func (l *Load) End(now time.Time, job *Job) {
	if job.state != jobEnded && job.replied && !job.declared {
		at := now.Sub(l.epoch)
		l.ordinary.add(at, at-job.begunAt)
	}
	l.jobs.end(job)
}

// Count returns the number of requests that are work, and the number that are long-lived.
func (l *Load) Count(now time.Time) (work, streams int) {
	l.expire(now.Sub(l.epoch))
	return l.jobs.work, l.jobs.streams
}

func (l *Load) expire(now time.Duration) {
	limit := l.ordinary.longLived()
	for job := l.jobs.overdue(now, limit); job != nil; job = l.jobs.overdue(now, limit) {
		l.jobs.move(job, jobLongLived)
	}
}

// ordinaryDuration follows the 40th percentile of the durations of requests.
type ordinaryDuration struct{ estimate, nextSample time.Duration }

func (o *ordinaryDuration) add(now, duration time.Duration) {
	if now < o.nextSample {
		return
	}
	o.nextSample = now + durationSampleEvery
	switch {
	case o.estimate == 0:
		o.estimate = duration
	case duration > o.estimate:
		o.estimate += 2 * o.estimate / durationSteps
	default:
		o.estimate -= 3 * o.estimate / durationSteps
	}
	o.estimate = max(o.estimate, longLivedAfter/longLivedDurations)
}

// longLived is the age from which a request is long-lived.
func (o *ordinaryDuration) longLived() time.Duration {
	return max(longLivedAfter, longLivedDurations*o.estimate)
}

// jobs is the requests in flight at one backend.
type jobs struct {
	// waiting is in the order of the requests' starts, and replying in the order of their replies.
	waiting, replying jobList
	work, streams     int
	// answered is when the newest of the answered requests began.
	answered time.Duration
}

func (j *jobs) begin(now time.Duration, job *Job, longLived bool) {
	*job = Job{declared: longLived, begunAt: now}
	if longLived {
		j.move(job, jobLongLived)
	} else {
		j.move(job, jobWaiting)
	}
}

func (j *jobs) replied(now time.Duration, job *Job) {
	job.replied, job.repliedAt = true, now
	if job.state == jobWaiting {
		j.move(job, jobReplying)
	}
}

func (j *jobs) noteAnswer(job *Job) {
	if !job.declared {
		j.answered = max(j.answered, job.begunAt)
	}
}

// besides counts the requests other than one that is in flight.
func (j *jobs) besides(job *Job) (work, streams int) {
	if job.state == jobLongLived {
		return j.work, j.streams - 1
	}
	return j.work - 1, j.streams
}

func (j *jobs) end(job *Job) { j.move(job, jobEnded) }

// overdue returns a request that should no longer count as work, or nil: one whose reply has lasted longer
// than the limit, or one that has waited as long and been overtaken by a much later request.
func (j *jobs) overdue(now, limit time.Duration) *Job {
	if job := j.replying.first; job != nil && now-job.repliedAt > limit {
		return job
	}
	if job := j.waiting.first; job != nil && now-job.begunAt > limit && j.answered-job.begunAt > limit/2 {
		return job
	}
	return nil
}

func (j *jobs) move(job *Job, to jobState) {
	switch job.state {
	case jobWaiting:
		j.waiting.remove(job)
		j.work--
	case jobReplying:
		j.replying.remove(job)
		j.work--
	case jobLongLived:
		j.streams--
	case jobEnded:
	}
	job.state = to
	switch to {
	case jobWaiting:
		j.waiting.append(job)
		j.work++
	case jobReplying:
		j.replying.append(job)
		j.work++
	case jobLongLived:
		j.streams++
	case jobEnded:
	}
}

// jobList links jobs through their own fields, so that counting a request allocates nothing.
type jobList struct{ first, last *Job }

func (l *jobList) append(job *Job) {
	job.previous, job.next = l.last, nil
	if l.last == nil {
		l.first = job
	} else {
		l.last.next = job
	}
	l.last = job
}

func (l *jobList) remove(job *Job) {
	if job.previous == nil {
		l.first = job.next
	} else {
		job.previous.next = job.next
	}
	if job.next == nil {
		l.last = job.previous
	} else {
		job.next.previous = job.previous
	}
	job.previous, job.next = nil, nil
}
