//go:build soak

package soak

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/lab"
)

// tapFailures has a caller's sidecar say where it had sent the balanced calls that fail. The applications
// cannot tell that of a call that never reached one.
func (s *site) tapFailures(caller *harness.Pod) {
	client := &http.Client{Transport: &http.Transport{DialContext: caller.DialContext}}
	tap, err := client.Get(lab.AdminURL + "/tap?errors=true")
	harness.Must(s.t, err)
	if tap.StatusCode != http.StatusOK {
		s.t.Fatalf("/tap answered %s", tap.Status)
	}
	var reader sync.WaitGroup
	reader.Go(func() {
		for lines := json.NewDecoder(tap.Body); ; {
			var record api.Record
			if err := lines.Decode(&record); err != nil {
				return
			}
			if record.Dialed.Addr() == s.service.IPs[0] {
				s.ledger.attemptFailed(lastAttempt(caller.Name, record))
			}
		}
	})
	s.closeTaps = append(s.closeTaps, func() {
		tap.Body.Close()
		reader.Wait()
	})
}

func lastAttempt(caller string, record api.Record) failure {
	seconds := func(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
	f := failure{
		kind: record.Protocol + " attempt", start: record.Time, end: record.Time.Add(seconds(record.Seconds)),
		caller: caller, backend: "none", err: fmt.Errorf("%s: %s", record.Error, record.Detail),
	}
	for i, attempt := range record.Attempts {
		f.backend = strings.TrimPrefix(attempt.Pod, "default/")
		if i < len(record.Attempts)-1 {
			f.start = f.start.Add(seconds(attempt.Seconds))
		}
	}
	return f
}
