// Package follow reads small files that another process may replace at any time, such as a mounted Secret.
package follow

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"time"
)

const (
	// PollInterval is how often followed files are read. Polling, unlike inotify, sees the kubelet's
	// symlink swaps, replaced folders and network file systems alike.
	PollInterval = time.Second
	// settleTime is how long new contents must stay the same, so that a bundle caught between two of
	// its writer's certificates is not taken for a shorter one.
	settleTime = 50 * time.Millisecond
	// maxSize is the most that a Secret or ConfigMap can hold.
	maxSize = 1 << 20
)

// Files reads a fixed set of files again and again. It is not safe for concurrent use.
type Files struct {
	paths []string
	last  [][]byte
}

// NewFiles returns a reader of paths.
func NewFiles(paths ...string) *Files { return &Files{paths: paths} }

// Read returns the contents of each file. While the files are being rewritten it returns what they held before.
func (f *Files) Read(ctx context.Context) ([][]byte, error) {
	contents, err := f.readAll()
	if err != nil {
		return nil, err
	}
	if f.last != nil && !slices.EqualFunc(contents, f.last, bytes.Equal) {
		select {
		case <-ctx.Done():
			return f.last, nil
		case <-time.After(settleTime):
		}
		again, err := f.readAll()
		if err != nil {
			return nil, err
		}
		if !slices.EqualFunc(contents, again, bytes.Equal) {
			return f.last, nil
		}
	}
	f.last = contents
	return contents, nil
}

// Follow calls use at once, after each change and for as long as it fails, until ctx ends. It calls report
// with the outcome of reading and using the files, each time that differs from the last.
func (f *Files) Follow(ctx context.Context, use func(contents [][]byte) error, report func(error)) {
	ticker := time.NewTicker(PollInterval)
	defer ticker.Stop()
	var used [][]byte
	var reported string
	for {
		contents, err := f.Read(ctx)
		if err == nil && !slices.EqualFunc(contents, used, bytes.Equal) {
			// A use that fails may have taken part of the contents, so a return to the earlier ones is a change.
			used = nil
			if err = use(contents); err == nil {
				used = contents
			}
		}
		if outcome := fmt.Sprint(err); outcome != reported {
			reported = outcome
			report(err)
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func (f *Files) readAll() ([][]byte, error) {
	contents := make([][]byte, len(f.paths))
	for i, path := range f.paths {
		var err error
		if contents[i], err = ReadFile(path); err != nil {
			return nil, err
		}
	}
	return contents, nil
}

// ReadFile is os.ReadFile for files that should be small.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	if err == nil && len(content) > maxSize {
		return nil, fmt.Errorf("%s is larger than %d bytes", path, maxSize)
	}
	return content, err
}
