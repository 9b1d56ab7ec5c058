package sidecar

import (
	"math"
	"runtime"
	"runtime/debug"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
)

const environmentSource = "environment"

// bufferPercent leaves the rest of GOMEMLIMIT to connections, configuration and the collector.
const bufferPercent = 70

// limits is what the process may use.
type limits struct {
	// memory is GOMEMLIMIT, or zero.
	memory      int64
	descriptors uint64
}

func readLimits() limits {
	var l limits
	if memory := debug.SetMemoryLimit(-1); memory != math.MaxInt64 {
		l.memory = memory
	}
	// The Go runtime has already raised the soft limit to the hard one.
	var files unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &files) == nil {
		l.descriptors = files.Cur
	}
	return l
}

// bufferBudget is zero, for the data path's default, when there is no memory limit.
func (l limits) bufferBudget() int64 { return l.memory / 100 * bufferPercent }

// leaveToKernel lowers the heap's limit by the size of the sockets' buffers, which count against the same container.
func (l limits) leaveToKernel(bytes int64) {
	if l.memory > 0 {
		debug.SetMemoryLimit(l.memory - min(bytes, l.bufferBudget()))
	}
}

func (l limits) settings() []api.Setting {
	settings := []api.Setting{
		{Name: "descriptor-limit", Value: strconv.FormatUint(l.descriptors, 10), Source: environmentSource},
		{Name: "GOMAXPROCS", Value: strconv.Itoa(runtime.GOMAXPROCS(0)), Source: environmentSource},
	}
	if l.memory > 0 {
		settings = append(settings,
			api.Setting{Name: "GOMEMLIMIT", Value: strconv.FormatInt(l.memory, 10), Source: environmentSource},
			api.Setting{Name: "buffer-budget", Value: strconv.FormatInt(l.bufferBudget(), 10), Source: environmentSource})
	}
	return settings
}
