package inspect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
)

const (
	// replyTimeout is longer than the sidecar's own waits, so that its own report of a timeout arrives first.
	replyTimeout  = 30 * time.Second
	maxReplyBytes = 256 << 20
	// maxConnections keeps a dashboard from piling up port-forwards to a node that hangs. It leaves room for every tap.
	maxConnections = 8
)

// client asks one sidecar.
type client struct {
	// name is for error messages.
	name string
	// label is the pod's name if the command covers several, so that their output must be told apart.
	label     string
	transport *http.Transport
}

func newClient(name string, dial func(context.Context) (net.Conn, error)) *client {
	return &client{name: name, transport: &http.Transport{
		DialContext:           func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		ResponseHeaderTimeout: replyTimeout,
		MaxConnsPerHost:       maxConnections,
	}}
}

func (c *client) close() { c.transport.CloseIdleConnections() }

// open returns the body of a successful reply.
func (c *client) open(ctx context.Context, route string, query url.Values) (io.ReadCloser, error) {
	// The admin port answers only to a loopback name, however it was reached.
	location := url.URL{Scheme: "http", Host: "localhost", Path: route, RawQuery: query.Encode()}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, location.String(), nil)
	if err != nil {
		return nil, err
	}
	reply, err := c.transport.RoundTrip(request)
	if err != nil {
		return nil, &reachError{c.name, err}
	}
	if reply.StatusCode == http.StatusOK {
		return reply.Body, nil
	}
	defer reply.Body.Close()
	// Reading the body to its end keeps the connection for the next request.
	body, _ := io.ReadAll(io.LimitReader(reply.Body, 64<<10))
	var problem api.Problem
	if json.Unmarshal(body, &problem) != nil || problem.Error == "" {
		return nil, &statusError{c.name, route, reply.StatusCode}
	}
	return nil, errors.New(plain(problem.Error))
}

// reachError is a request that got no reply.
type reachError struct {
	name  string
	cause error
}

func (e *reachError) Error() string {
	return fmt.Sprintf("cannot reach the admin port of %s; is the sidecar running? %s", e.name, plain(e.cause.Error()))
}

// statusError is a reply that is no success, and is not one of the sidecar's own refusals either.
type statusError struct {
	name, route string
	status      int
}

func (e *statusError) Error() string {
	return fmt.Sprintf("%s answered %s with status %d; is it a sidecar's admin port?", e.name, e.route, e.status)
}

// isMissingRoute reports whether the sidecar is older than the route that it was asked for.
func isMissingRoute(err error) bool {
	odd, ok := errors.AsType[*statusError](err)
	return ok && odd.status == http.StatusNotFound
}

// get also returns the JSON as it came, which keeps the fields of a sidecar newer than this command.
func get[T any](ctx context.Context, c *client, route string, query url.Values) (value T, raw []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	body, err := c.open(ctx, route, query)
	if err != nil {
		return value, nil, err
	}
	defer body.Close()
	if raw, err = io.ReadAll(io.LimitReader(body, maxReplyBytes)); err == nil {
		err = json.Unmarshal(raw, &value)
	}
	if err != nil {
		return value, nil, fmt.Errorf("cannot read %s from %s; is it a sidecar's admin port? %s", route, c.name, plain(err.Error()))
	}
	return value, raw, nil
}
