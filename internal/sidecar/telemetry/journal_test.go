package telemetry

import (
	"fmt"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

func TestAFloodOfOneKindOfEventLeavesTheOthers(t *testing.T) {
	var journal Journal
	journal.Add(report.Event{Time: epoch, Kind: report.EventEjection, Message: "ejected"})
	for i := range 1000 {
		at := epoch.Add(time.Duration(2*i+1) * time.Second)
		journal.Add(report.Event{Time: at, Kind: report.EventHandshake, Message: fmt.Sprint("from ", i)})
		journal.Add(report.Event{Time: at.Add(time.Second), Kind: report.EventHandshake, Message: "again"})
	}
	events := journal.Latest()
	if len(events) != eventsPerKind+1 || events[0].Count != 1000 || events[len(events)-1].Message != "ejected" {
		t.Errorf("%+v", events)
	}
}
