package telemetry

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

// TapFilter selects requests; all of its parts must hold. The zero value selects every request.
type TapFilter struct {
	direction              report.Direction
	destination, backend   peerFilter
	method, path           string
	leastStatus, topStatus int
	errorsOnly             bool
	slowerThan             time.Duration

	headers bool
	// shownQuery names the query parameters whose values are shown.
	shownQuery []string
	// Limit is the number of records after which the reader stops; zero means no limit.
	Limit int
}

// peerFilter is an address, or part of a name.
type peerFilter struct {
	name    string
	address netip.Addr
	port    uint16
}

// ParseTapFilter reads the query parameters of /tap.
func ParseTapFilter(query url.Values) (TapFilter, error) {
	var f TapFilter
	for name, values := range query {
		if len(values) > 1 {
			return f, fmt.Errorf("%.40q is given more than once", name)
		}
		if err := f.set(name, strings.TrimSpace(values[0])); err != nil {
			return f, fmt.Errorf("%.40s=%.40s: %w", name, values[0], err)
		}
	}
	return f, nil
}

func (f *TapFilter) set(name, value string) (err error) {
	switch name {
	case "direction":
		f.direction = report.Direction(strings.ToLower(value))
		if f.direction != report.Inbound && f.direction != report.Outbound {
			return errors.New("want inbound or outbound")
		}
	case "destination":
		f.destination = parsePeerFilter(value)
	case "backend":
		f.backend = parsePeerFilter(value)
	case "method":
		f.method = value
	case "path":
		f.path = value
		if strings.ContainsAny(value, "?;") {
			return errors.New("give the start of a path, without its query or parameters")
		}
	case "status":
		f.leastStatus, f.topStatus, err = parseStatusRange(value)
	case "errors":
		f.errorsOnly, err = parseSwitch(value)
	case "headers":
		f.headers, err = parseSwitch(value)
	case "query":
		f.shownQuery, err = policy.ParseQueryNames(value)
	case "slower-than":
		if f.slowerThan, err = time.ParseDuration(value); err != nil || f.slowerThan < 0 {
			return errors.New("want a duration with its unit, such as 250ms")
		}
	case "limit":
		if f.Limit, err = strconv.Atoi(value); err != nil || f.Limit < 0 {
			return errors.New("want a number of requests")
		}
	default:
		return errors.New("the parameters are direction, destination, backend, method, path, status, errors, slower-than, headers, query and limit")
	}
	return err
}

func parseSwitch(value string) (bool, error) {
	on, err := strconv.ParseBool(value)
	if err != nil && value != "" {
		return false, errors.New("want true or false")
	}
	return on || value == "", nil
}

func parseStatusRange(value string) (least, top int, err error) {
	value = strings.ToLower(value)
	least, err = strconv.Atoi(strings.Replace(value, "xx", "00", 1))
	if err != nil || least < 100 || least > 999 || strings.HasPrefix(value, "x") {
		return 0, 0, errors.New("want a status such as 503, or a class such as 5xx")
	}
	if strings.HasSuffix(value, "xx") {
		return least, least + 99, nil
	}
	return least, least, nil
}

func parsePeerFilter(value string) peerFilter {
	if address, err := netip.ParseAddrPort(value); err == nil {
		return peerFilter{address: address.Addr(), port: address.Port()}
	}
	if address, err := netip.ParseAddr(value); err == nil {
		return peerFilter{address: address}
	}
	return peerFilter{name: value}
}

func (p peerFilter) matches(name string, address netip.AddrPort) bool {
	if !p.address.IsValid() {
		return strings.Contains(name, p.name)
	}
	return p.address == address.Addr() && (p.port == 0 || p.port == address.Port())
}

func (f *TapFilter) matches(r *report.Request) bool {
	return (f.direction == "" || f.direction == r.Direction) &&
		f.destination.matches(r.Destination, r.Dialed) &&
		(f.method == "" || strings.EqualFold(f.method, r.Head.Method)) &&
		strings.HasPrefix(r.Head.Target, f.path) &&
		(f.topStatus == 0 || f.leastStatus <= r.Status && r.Status <= f.topStatus) &&
		(!f.errorsOnly || Failed(r)) &&
		r.Duration >= f.slowerThan &&
		(f.backend == peerFilter{} || slices.ContainsFunc(r.Attempts, f.triedBackend))
}

func (f *TapFilter) triedBackend(a report.Attempt) bool {
	return a.Endpoint != nil && f.backend.matches(a.Endpoint.Pod, a.Endpoint.Address)
}
