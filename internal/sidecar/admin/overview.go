package admin

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

// overviewTimeout is short so that a stuck data path is reported before `outrigger map` gives up on the pod.
const overviewTimeout = 2 * time.Second

func (s *server) overview(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), overviewTimeout)
	defer cancel()
	state, err := s.state(ctx)
	status := s.diagnose(state, err)
	destinations := make([]api.Destination, len(state.Destinations))
	for i, d := range state.Destinations {
		destinations[i] = viewDestination(d)
	}
	reply(w, http.StatusOK, api.Overview{
		Version: status.Version, Now: status.Now, Pod: status.Pod,
		Edges:    api.WithState(s.Edges(status.Now), destinations),
		Inbound:  slices.DeleteFunc(status.Traffic, func(t api.Traffic) bool { return t.Direction != string(report.Inbound) }),
		Callers:  status.Callers.Callers,
		Findings: status.Findings,
	})
}
