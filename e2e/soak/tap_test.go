//go:build soak

package soak

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/lab"
)

// tapFailures has each caller's sidecar say where it had sent the calls that fail. The applications
// cannot tell that of a call that never reached one.
func tapFailures(t *testing.T, ledger *ledger, callers []*harness.Pod) (stop func()) {
	var readers sync.WaitGroup
	var taps []*http.Response
	for _, pod := range callers {
		client := &http.Client{Transport: &http.Transport{DialContext: pod.DialContext}}
		tap, err := client.Get(lab.AdminURL + "/tap?errors=true")
		harness.Must(t, err)
		if tap.StatusCode != http.StatusOK {
			t.Fatalf("/tap answered %s", tap.Status)
		}
		taps = append(taps, tap)
		readers.Go(func() {
			for lines := json.NewDecoder(tap.Body); ; {
				var record api.Record
				if lines.Decode(&record) != nil {
					return
				}
				ledger.attemptFailed(lastAttempt(pod.Name, record))
			}
		})
	}
	return func() {
		for _, tap := range taps {
			tap.Body.Close()
		}
		readers.Wait()
	}
}

func lastAttempt(caller string, record api.Record) failure {
	seconds := func(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
	f := failure{
		kind: record.Protocol + " attempt", start: record.Time, end: record.Time.Add(seconds(record.Seconds)),
		caller: caller, backend: "none", err: fmt.Errorf("%s: %s", record.Error, record.Detail),
	}
	for i, attempt := range record.Attempts {
		if f.backend = strings.TrimPrefix(attempt.Pod, "default/"); i < len(record.Attempts)-1 {
			f.start = f.start.Add(seconds(attempt.Seconds))
		}
	}
	return f
}
