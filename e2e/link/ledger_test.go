package link

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
)

// ledger counts how often the head of each request reached any application.
type ledger struct {
	mu   sync.Mutex
	runs map[string]int
}

func newLedger() *ledger { return &ledger{runs: map[string]int{}} }

// serve answers with a request's ID and its body's checksum. The function returned closes the listener;
// connections that are open end after their next reply.
func (l *ledger) serve(pod *harness.Pod, port uint16) (stopListening func()) {
	var closing atomic.Bool
	listener := pod.Listen(fmt.Sprint(":", port))
	pod.App.StartHTTP(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id := r.Header.Get("Request-Id")
		l.mu.Lock()
		l.runs[id]++
		l.mu.Unlock()
		sum := crc32.NewIEEE()
		if _, err := io.Copy(sum, r.Body); err != nil {
			panic(http.ErrAbortHandler)
		}
		if closing.Load() {
			w.Header().Set("Connection", "close")
		}
		w.Header().Set(testapp.NameHeader, pod.Name)
		fmt.Fprint(w, id, " ", sum.Sum32())
	}))
	return func() {
		closing.Store(true)
		listener.Close()
	}
}

// poster sends bodies of one size, each under a new ID. The client cannot replay them, so it hides no failure.
func (l *ledger) poster(client *http.Client, url string, size int) harness.Caller {
	body := make([]byte, size)
	rand.Read(body)
	sum := strconv.FormatUint(uint64(crc32.ChecksumIEEE(body)), 10)
	return func(ctx context.Context) (string, error) {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, io.NopCloser(bytes.NewReader(body)))
		if err != nil {
			return "", err
		}
		id := rand.Text()
		request.Header.Set("Request-Id", id)
		if id[0]%2 == 0 { // The others go with no stated length.
			request.ContentLength = int64(size)
		}
		response, err := client.Do(request)
		if err != nil {
			return "", fmt.Errorf("%d bytes: %w", size, err)
		}
		defer response.Body.Close()
		reply, err := io.ReadAll(response.Body)
		if err == nil && string(reply) != id+" "+sum {
			err = fmt.Errorf("%d bytes: %s %v %q", size, response.Status, response.Header, reply)
		}
		return response.Header.Get(testapp.NameHeader), err
	}
}

func (l *ledger) expectNoRepeat(t *testing.T) (requests int) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, runs := range l.runs {
		if runs > 1 {
			t.Errorf("request %s ran %d times", id, runs)
		}
	}
	return len(l.runs)
}
