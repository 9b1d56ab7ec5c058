package admin

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/process/printable"
	"github.com/outrigger-mesh/outrigger/internal/sidecar/telemetry"
)

// tap streams one JSON record a line until the client leaves or its limit is reached.
func (s *server) tap(w http.ResponseWriter, r *http.Request) {
	// URL.Query would drop a malformed filter, and the tap would then show everything.
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		refuse(w, http.StatusBadRequest, fmt.Errorf("%.80s: %w", r.URL.RawQuery, err))
		return
	}
	filter, err := telemetry.ParseTapFilter(query)
	if err != nil {
		refuse(w, http.StatusBadRequest, err)
		return
	}
	// A browser would download the stream, so it is sent to the page's tap. The path is relative, for proxies that add a prefix.
	if strings.Contains(r.Header.Get("Accept"), "text/html") {
		w.Header().Set("Location", "./#"+url.Values{"tap": {query.Encode()}}.Encode())
		w.WriteHeader(http.StatusSeeOther)
		return
	}
	opened, err := s.Taps.Open(filter)
	if err != nil {
		refuse(w, http.StatusTooManyRequests, err)
		return
	}
	defer s.Taps.Close(opened)

	control := http.NewResponseController(w)
	w.Header().Set("Content-Type", "application/x-ndjson")
	if control.Flush() != nil || r.Method == http.MethodHead {
		return
	}
	for sent := 0; filter.Limit == 0 || sent < filter.Limit; sent++ {
		select {
		case <-r.Context().Done():
			return
		case line := <-opened.Lines():
			_ = control.SetWriteDeadline(time.Now().Add(writeTimeout))
			if _, err := w.Write(printable.JSON(line)); err != nil || control.Flush() != nil {
				return
			}
			_ = control.SetWriteDeadline(time.Time{})
		}
	}
}
