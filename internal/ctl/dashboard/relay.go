package dashboard

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
)

// dataTypes are the media types that a pod's reply may keep. A browser runs none of them.
var dataTypes = []string{"application/json", "application/x-ndjson", "application/octet-stream"}

func podOf(r *http.Request) string { return r.PathValue("namespace") + "/" + r.PathValue("name") }

// relay passes a GET on to a pod's admin port. A script from one pod could read every other through the dashboard,
// so only a reply's status and body come back, and never as anything but data.
func (s *server) relay(w http.ResponseWriter, r *http.Request) {
	pod := podOf(r)
	port, err := s.mesh.AdminPort(r.Context(), pod)
	if err != nil {
		refuse(w, http.StatusBadGateway, err)
		return
	}
	if port == nil {
		refuse(w, http.StatusNotFound, fmt.Errorf("there is no pod %.300s with a sidecar on this map", pod))
		return
	}
	location := &url.URL{Scheme: "http", Host: "localhost", Path: "/" + r.PathValue("route"), RawQuery: r.URL.RawQuery}
	request := &http.Request{Method: http.MethodGet, URL: location, Header: http.Header{}}
	answer, err := port.RoundTrip(request.WithContext(r.Context()))
	if err != nil {
		refuse(w, http.StatusBadGateway, fmt.Errorf("cannot reach the admin port of %s: %w", pod, err))
		return
	}
	defer answer.Body.Close()

	mediaType := answer.Header.Get("Content-Type")
	if !slices.Contains(dataTypes, mediaType) {
		mediaType = "text/plain; charset=utf-8"
	}
	w.Header().Set("Content-Type", mediaType)
	w.WriteHeader(max(answer.StatusCode, http.StatusOK))
	// A tap's head and each of its records must arrive at once.
	stream := flushing{w}
	if _, err := stream.Write(nil); err == nil {
		_, _ = io.Copy(stream, answer.Body)
	}
}

type flushing struct{ w http.ResponseWriter }

func (f flushing) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(f.w).Flush()
}
