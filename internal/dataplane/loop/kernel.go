package loop

import (
	"container/list"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// socketBytes is about what the kernel needs for a socket with nothing in it.
	socketBytes = 4 << 10
	// After a read of streamingRead, a socket's receive buffer is taken to be full for streamingFor.
	// We would see it fill too late: a thousand can do so within one turn.
	streamingRead = narrowBuffer / 4
	streamingFor  = time.Second
	// kernelSteps is the number of steps, over the whole budget, in which Options.OnKernelBytes hears of changes.
	kernelSteps = 32
)

// kernelBytes is memory in sockets' buffers: what the kernel has reported, and what streaming may add to that.
type kernelBytes struct{ measured, expected int64 }

// kernelMemory tracks what the kernel holds for the loop's sockets.
type kernelMemory struct {
	kernelBytes
	reported    int64
	wideBuffers int
	// streaming holds sockets in the order of their last long read.
	streaming list.List
}

// kernelUse is one socket's part of that.
type kernelUse struct {
	kernelBytes
	streaming    *list.Element
	lastLongRead time.Time
	// stall puts a socket in line for eviction while its input waits in the kernel.
	stall Stall
}

func (l *Loop) estimatedInKernel() int64 { return l.kernel.expected + int64(l.sockets)*socketBytes }

// budgetUsed keeps a quarter of the budget from estimates. Healthy sockets add to those, and
// could otherwise leave no room for a moment's stall.
func (l *Loop) budgetUsed() int64 {
	return l.BufferedBytes() + min(l.estimatedInKernel(), l.Buffers.budget/4*3)
}

// BufferedBytes returns what is known to be held for peers, here and in the kernel.
func (l *Loop) BufferedBytes() int64 { return l.Buffers.used + l.kernel.measured }

func (s *Socket) noteRead(n int) {
	switch {
	case s.phase != lingering:
		s.loop.Unstalled(&s.kernel.stall) // it is moving, even if it is paused again at once
	case s.out.state == outputEnded && n >= streamingRead:
		s.loop.evictFirst(&s.kernel.stall, s) // its request has failed already, and only the reply is at stake
	}
	if n < streamingRead {
		return
	}
	s.widen()
	s.kernel.lastLongRead = s.loop.now
	if s.kernel.streaming == nil {
		s.kernel.streaming = s.loop.kernel.streaming.PushBack(s)
	} else {
		s.loop.kernel.streaming.MoveToBack(s.kernel.streaming)
	}
}

func (s *Socket) stopStreaming() {
	if s.kernel.streaming != nil {
		s.loop.kernel.streaming.Remove(s.kernel.streaming)
		s.kernel.streaming = nil
	}
	s.updateMemoryUse()
}

// updateMemoryUse updates the socket's part of the kernel's memory. It asks the kernel only about a socket that is stuck.
func (s *Socket) updateMemoryUse() {
	if use := &s.kernel; s.out.blocked || s.in.paused || use.measured+use.expected > 0 || use.streaming != nil {
		s.measureMemoryUse()
	}
}

func (s *Socket) measureMemoryUse() {
	l, use := s.loop, &s.kernel
	var input, output int
	held := s.phase != closed && s.in.paused && s.in.readable
	if held || s.phase != closed && s.out.blocked {
		input, output = bufferedInKernel(s.fd)
	}
	switch {
	case s.phase == lingering && use.streaming != nil: // it keeps its place
	case !held || input <= worthEvicting:
		l.Unstalled(&use.stall)
	case use.stall.place == nil:
		l.Stalled(&use.stall, s)
	}
	now := kernelBytes{measured: int64(input + output)}
	if use.streaming != nil && s.buffer == wide {
		now.expected = int64(max(0, wideBuffer-input))
	} else if use.streaming != nil {
		now.expected = int64(max(0, narrowBuffer-input))
	}
	l.kernel.measured += now.measured - use.measured
	l.kernel.expected += now.expected - use.expected
	use.kernelBytes = now
}

// bufferedInKernel returns zeros if the kernel does not say.
func bufferedInKernel(fd int) (input, output int) {
	var info [unix.SK_MEMINFO_VARS]uint32
	size := uint32(unsafe.Sizeof(info))
	_, _, _ = syscall.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_MEMINFO,
		uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	return int(info[unix.SK_MEMINFO_RMEM_ALLOC]), int(info[unix.SK_MEMINFO_WMEM_QUEUED])
}

// reviewKernel forgets the sockets that have stopped streaming, and reports a large change.
func (l *Loop) reviewKernel() {
	for streaming := &l.kernel.streaming; streaming.Len() > 0; {
		s := streaming.Front().Value.(*Socket)
		if l.now.Sub(s.kernel.lastLongRead) < streamingFor {
			break
		}
		s.stopStreaming()
	}
	total := l.kernel.measured + l.estimatedInKernel()
	if change := total - l.kernel.reported; max(change, -change) > l.Buffers.budget/kernelSteps && l.options.OnKernelBytes != nil {
		l.kernel.reported = total
		l.options.OnKernelBytes(total)
	}
}
