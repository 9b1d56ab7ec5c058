package limits_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

const (
	memoryLimit        = 128 << 20
	defaultMemoryLimit = 256 << 20

	cgroupRoot  = "/sys/fs/cgroup"
	sampleEvery = 2 * time.Millisecond
)

// container is a cgroup with a memory limit, as a container runtime makes one.
type container struct {
	dir   string
	limit int64
	// usage names the files whose sum is what counts against the limit.
	usage []string
}

// newContainer makes one that is removed when the test ends, after the labs that are made later.
// Cgroup v2 counts sockets' buffers against the limit. V1 only counts them apart, so the test adds them.
func newContainer(t *testing.T, name string, bytes int64) container {
	own, err := os.ReadFile("/proc/self/cgroup")
	harness.Must(t, err)
	limit := strconv.FormatInt(bytes, 10)
	parent, c := cgroupRoot, container{limit: bytes, usage: []string{"memory.current"}}
	limits, optional := map[string]string{"memory.max": limit}, map[string]string{"memory.swap.max": "0"}
	if v1 := regexp.MustCompile(`(?m)^\d+:memory:(.*)$`).FindSubmatch(own); v1 != nil {
		parent = filepath.Join(cgroupRoot, "memory", string(v1[1]))
		c.usage = []string{"memory.usage_in_bytes", "memory.kmem.tcp.usage_in_bytes"}
		// Sockets are counted only if they have a limit. This one is never reached.
		limits = map[string]string{"memory.limit_in_bytes": limit, "memory.kmem.tcp.limit_in_bytes": "1T"}
		optional = map[string]string{"memory.swappiness": "0"}
	}
	if c.dir, err = os.MkdirTemp(parent, "outrigger-test-"); err != nil {
		harness.Cannot(t, "a memory limit needs root and cgroups: %v", err)
	}
	t.Cleanup(func() { harness.Must(t, os.Remove(c.dir)) })
	for file, value := range limits {
		if err := os.WriteFile(filepath.Join(c.dir, file), []byte(value), 0); err != nil {
			harness.Cannot(t, "this kernel cannot limit memory: %v", err)
		}
	}
	for file, value := range optional {
		os.WriteFile(filepath.Join(c.dir, file), []byte(value), 0) // absent if there can be no swap
	}
	c.watch(t, name)
	return c
}

// watch fails the test if the container is ever seen above its limit.
func (c container) watch(t *testing.T, name string) {
	var peak int64
	var watching sync.WaitGroup
	watching.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(sampleEvery) {
			used, err := c.used()
			if err != nil {
				t.Error(err)
				return
			}
			peak = max(peak, used)
		}
	})
	t.Cleanup(func() {
		watching.Wait()
		t.Logf("%s peaked at %d MiB, with its sockets' buffers", name, peak>>20)
		if peak == 0 || peak > c.limit {
			t.Errorf("want some memory, and at most %d MiB", c.limit>>20)
		}
	})
}

func (c container) used() (total int64, err error) {
	for _, file := range c.usage {
		text, readErr := os.ReadFile(filepath.Join(c.dir, file))
		var bytes int64
		_, scanErr := fmt.Sscan(string(text), &bytes)
		total, err = total+bytes, errors.Join(err, readErr, scanErr)
	}
	return total, err
}
