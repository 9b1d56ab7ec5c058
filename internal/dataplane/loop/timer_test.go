package loop_test

import (
	"slices"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop/looptest"
)

func TestTimersFireInOrderUnlessStoppedOrSetAgain(t *testing.T) {
	l := looptest.Start(t)
	var late, early, stopped, moved loop.Timer
	var fired []string
	set := func(timer *loop.Timer, d time.Duration, name string) {
		l.After(timer, d, func() { fired = append(fired, name) })
	}
	looptest.Do(t, l, func() { set(&moved, time.Hour, "forgotten") })
	looptest.Do(t, l, func() {
		set(&late, 3*time.Millisecond, "late")
		set(&stopped, 0, "stopped")
		set(&early, time.Millisecond, "early")
		set(&moved, 2*time.Millisecond, "moved")
		stopped.Stop()
	})
	until(t, l, "the last has fired", func() bool { return !late.Pending() })
	if !slices.Equal(fired, []string{"early", "moved", "late"}) {
		t.Errorf("got %v", fired)
	}
}

func TestATimerThatSetsItselfAgainStarvesNoSocket(t *testing.T) {
	l := looptest.Start(t)
	var timer loop.Timer
	var again func()
	again = func() { l.After(&timer, 0, again) }
	looptest.Do(t, l, again)
	_, handler, far := connect(t, l)
	far.Write([]byte("a"))
	until(t, l, "the byte arrives", func() bool { return len(handler.input) == 1 })
}
