package testapp

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"
)

// NameHeader carries the application's name in every HTTP reply.
const NameHeader = "App-Name"

// Seen is a request as the application saw it.
type Seen struct {
	App, Remote, Proto, Method, Host, URI string
	Header                                http.Header
}

// ServeHTTP answers /echo with the request's body, /seen with a Seen as JSON,
// and other paths with the application's name. The query may ask for a
// delay=DURATION, a status=CODE, or a body of size=BYTES.
func (a *App) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	delay, _ := time.ParseDuration(query.Get("delay"))
	status, _ := strconv.Atoi(query.Get("status"))
	if r.URL.Path != "/echo" {
		_, _ = io.Copy(io.Discard, r.Body)
	}
	if !a.work(r.Context(), delay) {
		status = http.StatusServiceUnavailable
	}
	w.Header().Set(NameHeader, a.name)
	if r.URL.Path == "/echo" {
		// Read all first: most HTTP/1 clients don't read while they send.
		body, err := io.ReadAll(r.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		w.WriteHeader(cmp.Or(status, http.StatusOK))
		_, _ = w.Write(body)
		return
	}
	w.WriteHeader(cmp.Or(status, http.StatusOK))
	switch size, _ := strconv.ParseInt(query.Get("size"), 10, 64); {
	case r.URL.Path == "/seen":
		_ = json.NewEncoder(w).Encode(Seen{a.name, r.RemoteAddr, r.Proto, r.Method, r.Host, r.RequestURI, r.Header})
	case size > 0:
		_, _ = io.CopyN(w, zeros{}, size)
	default:
		_, _ = io.WriteString(w, a.name)
	}
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

// StartHTTP serves HTTP/1 and HTTP/2 without TLS, with handler or, if that is nil, ServeHTTP.
func (a *App) StartHTTP(listener net.Listener, handler http.Handler) {
	if handler == nil {
		handler = a
	}
	server := &http.Server{Handler: handler, Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	a.start(func() { _ = server.Serve(countingListener{listener, a}) }, func() { _ = server.Close() })
}

// Get requests url and returns the name of the application that answered. A
// status other than 200 is an error.
func Get(ctx context.Context, client *http.Client, url string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("GET %s: %s: %v: %.200s", url, response.Status, response.Header, body)
	}
	return response.Header.Get(NameHeader), err
}
