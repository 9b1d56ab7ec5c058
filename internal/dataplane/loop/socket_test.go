package loop_test

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop/looptest"
)

// overflowing is more than the kernel's buffers take from a writer whose peer does not read.
const overflowing = 16 << 20

func TestCloseDeliversAllThatIsQueuedToASlowReader(t *testing.T) {
	l := looptest.Start(t)
	socket, _, far := connect(t, l)
	sent := bytes.Repeat([]byte("0123456789abcdefg"), overflowing/17)
	looptest.Do(t, l, func() {
		socket.Write(sent)
		socket.Close()
	})
	if got, err := io.ReadAll(far); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("read %d of %d bytes and then %v", len(got), len(sent), err)
	}
	looptest.AwaitNothingHeld(t, l)
}

func TestCongestionIsReportedAndThenItsEnd(t *testing.T) {
	l := looptest.Start(t)
	socket, handler, far := connect(t, l)
	looptest.Do(t, l, func() { socket.Write(make([]byte, overflowing)) })
	until(t, l, "the socket is congested", func() bool { return handler.congested })
	must(io.CopyN(io.Discard, far, overflowing))
	until(t, l, "it has caught up", func() bool { return !handler.congested && l.Buffers.Used() == 0 })
}

func TestLingerReadsOnUntilThePeerStops(t *testing.T) {
	l := looptest.Start(t)
	socket, _, far := connect(t, l)
	looptest.Do(t, l, func() {
		socket.Write([]byte("no"))
		socket.Linger()
	})
	if got, err := io.ReadAll(far); err != nil || string(got) != "no" {
		t.Errorf("read %q and then %v", got, err)
	}
	if _, err := far.Write(make([]byte, overflowing)); err != nil {
		t.Errorf("the upload was cut off: %v", err)
	}
	far.Close()
	looptest.AwaitNothingHeld(t, l)
}

func TestResetSendsTheLastWordsFirst(t *testing.T) {
	l := looptest.Start(t)
	socket, _, far := connect(t, l)
	looptest.Do(t, l, func() {
		socket.Write([]byte("bye"))
		socket.Reset()
	})
	if got, err := io.ReadAll(far); string(got) != "bye" || !errors.Is(err, unix.ECONNRESET) {
		t.Errorf("read %q and then %v", got, err)
	}
}

func TestAResetCrossesAPairAsItDoesTCP(t *testing.T) {
	l := looptest.Start(t)
	var handler recorder
	looptest.Do(t, l, func() {
		dialed, accepted, _ := l.Pair()
		dialed.SetHandler(&handler)
		dialed.Write([]byte("crossing"))
		accepted.Write([]byte("bye"))
		accepted.Reset()
	})
	until(t, l, "the pair ends", func() bool { return handler.eof || handler.err != nil })
	if string(handler.input) != "bye" || handler.eof || !errors.Is(handler.err, unix.ECONNRESET) {
		t.Errorf("got %+v", handler)
	}
}

func TestAPausedSocketKeepsAServersLastWordsAndThenItsReset(t *testing.T) {
	l := looptest.Start(t)
	socket, handler, far := connect(t, l)
	looptest.Do(t, l, func() { socket.Pause(true) })
	far.Write([]byte("bye"))
	far.SetLinger(0)
	far.Close()
	looptest.Do(t, l, func() { socket.Write([]byte("crossing")) })
	looptest.Do(t, l, func() {
		if handler.input != nil || handler.err != nil {
			t.Errorf("while paused it got %+v", handler)
		}
		socket.Pause(false)
	})
	until(t, l, "the reset is reported", func() bool { return handler.err != nil })
	if string(handler.input) != "bye" || handler.eof {
		t.Errorf("got %+v", handler)
	}
}

func TestUnconsumedInputAndItsEndGoToTheNextHandler(t *testing.T) {
	l := looptest.Start(t)
	socket, first, far := connect(t, l)
	looptest.Do(t, l, func() { first.consume = func([]byte) int { return 0 } })
	far.Write([]byte("hello"))
	far.CloseWrite()
	until(t, l, "the end is reported", func() bool { return first.eof })
	var second recorder
	looptest.Do(t, l, func() { socket.SetHandler(&second) })
	until(t, l, "it is reported again", func() bool { return second.eof })
	if string(second.input) != "hello" {
		t.Errorf("got %q", second.input)
	}
}

// A read stops short at an urgent byte, which Telnet, FTP and Oracle's clients send.
func TestWhatFollowsAnUrgentByteArrives(t *testing.T) {
	l := looptest.Start(t)
	_, handler, far := connect(t, l)
	looptest.Do(t, l, func() {
		must(far.SyscallConn()).Control(func(fd uintptr) { unix.Send(int(fd), []byte("before!"), unix.MSG_OOB) })
		far.Write([]byte(" after"))
	})
	until(t, l, "all has arrived", func() bool { return string(handler.input) == "before after" })
}

func TestAHandlersPanicEndsOnlyItsSocket(t *testing.T) {
	panics := 0
	l := must(loop.New(loop.Options{Budget: 1 << 20, OnPanic: func(error) { panics++ }}))
	done := make(chan error)
	go func() { done <- l.Run() }()
	_, buggy, first := connect(t, l)
	_, sound, second := connect(t, l)
	looptest.Do(t, l, func() { buggy.consume = func([]byte) int { panic("a bug") } })
	first.Write([]byte("a"))
	until(t, l, "the socket fails", func() bool { return errors.Is(buggy.err, loop.ErrPanic) && panics == 1 })
	second.Write([]byte("b"))
	until(t, l, "the other is served", func() bool { return string(sound.input) == "b" })

	l.Post(l.Stop)
	if err := <-done; err != nil || !errors.Is(sound.err, loop.ErrEnded) || l.Post(func() {}) {
		t.Errorf("the loop ended with %v, and its socket with %v", err, sound.err)
	}
}
