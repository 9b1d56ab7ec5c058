package policy

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/outrigger-mesh/outrigger/lb"
)

// ResolveCall works out the policy for calls to one destination from layers that are given weakest first.
// A bad value is passed over, and noted in its Setting.
func ResolveCall(layers ...Layer) (Call, []Setting) {
	v, settings := resolve(CallGroup, layers)
	return v.Call, settings
}

// tokenSyntax is that of header and cookie names (RFC 9110 §5.6.2).
var tokenSyntax = regexp.MustCompile("^[!#$%&'*+.^_`|~0-9A-Za-z-]+$")

var hashSources = []choice[HashSource]{
	{"header", HashHeader}, {"cookie", HashCookie}, {"query", HashQuery}, {"path", HashPath}, {"source-ip", HashSourceIP},
}

func parseHashKey(text string) (HashKey, error) {
	kind, name, _ := strings.Cut(trim(text), ":")
	source, err := oneOf(hashSources)(kind)
	if err != nil {
		return HashKey{}, err
	}
	return NewHashKey(source, name)
}

// NewHashKey checks a name, and puts a header's in lower case. Cookies and query parameters are case-sensitive.
func NewHashKey(source HashSource, name string) (HashKey, error) {
	kind := wordOf(hashSources)(source)
	name = strings.TrimSpace(name)
	switch {
	case source == HashPath || source == HashSourceIP:
		if name != "" {
			return HashKey{}, fmt.Errorf("%q takes no name", kind)
		}
	case name == "":
		return HashKey{}, fmt.Errorf("want a name, as in %q", kind+":user")
	case source == HashQuery:
		if strings.ContainsAny(name, "&=#") || strings.ContainsFunc(name, isSeparator) {
			return HashKey{}, fmt.Errorf("%q is not the name of a query parameter", name)
		}
	case source == HashHeader && tokenSyntax.MatchString(strings.TrimPrefix(name, ":")):
		name = strings.ToLower(name)
	case !tokenSyntax.MatchString(name):
		return HashKey{}, fmt.Errorf("%q is not the name of a %s", name, kind)
	}
	return HashKey{Source: source, Name: name}, nil
}

var parseCheckKind = oneOf([]choice[CheckKind]{{"tcp", CheckTCP}, {"grpc", CheckGRPC}, {"http", CheckHTTP}})

func parseHealthCheck(text string) (HealthCheck, error) {
	word, path, _ := strings.Cut(trim(text), ":")
	kind, err := parseCheckKind(word)
	if err != nil {
		return HealthCheck{}, err
	}
	path = strings.TrimSpace(path)
	if kind != CheckHTTP {
		if path != "" {
			return HealthCheck{}, fmt.Errorf("%q takes no path", fold(word))
		}
		return HealthCheck{Kind: kind}, nil
	}
	// The path goes into a request line as it is.
	unprintable := strings.ContainsFunc(path, func(r rune) bool { return r <= ' ' || r > '~' })
	if _, err := url.ParseRequestURI(path); err != nil || unprintable || path[0] != '/' || strings.HasPrefix(path, "//") {
		return HealthCheck{}, errors.New(`want a path, as in "http:/healthz"`)
	}
	return HealthCheck{Kind: CheckHTTP, Path: path}, nil
}

// grpcFailures holds the names of gRPC's status codes, from code 1 on.
var grpcFailures = []string{
	"cancelled", "unknown", "invalid-argument", "deadline-exceeded", "not-found", "already-exists",
	"permission-denied", "resource-exhausted", "failed-precondition", "aborted", "out-of-range",
	"unimplemented", "internal", "unavailable", "data-loss", "unauthenticated",
}

func parseRetryOn(text string) (RetryOn, error) {
	var on RetryOn
	for _, item := range items(text) {
		if err := on.add(fold(item)); err != nil {
			return RetryOn{}, fmt.Errorf("%q is not an outcome: %w", item, err)
		}
	}
	slices.Sort(on.Statuses)
	on.Statuses = slices.Compact(on.Statuses)
	return on, nil
}

func (on *RetryOn) add(word string) error {
	if word == "canceled" {
		word = "cancelled"
	}
	status, notNumber := strconv.Atoi(word)
	switch {
	case word == "5xx":
		on.ServerError = true
	case word == "gateway-error":
		on.Statuses = append(on.Statuses, 502, 503, 504)
	case word == "reset":
		on.Reset = true
	case word == "non-idempotent":
		on.NonIdempotent = true
	case slices.Contains(grpcFailures, word):
		on.GRPCCodes |= 1 << (slices.Index(grpcFailures, word) + 1)
	case word == "connect-failure" || word == "refused-stream":
		return errors.New("leave it out, since a request that was not processed is always sent again")
	case notNumber != nil:
		return notOneOf(word, append([]string{"5xx", "gateway-error", "reset", "non-idempotent"}, grpcFailures...))
	case status < 400 || status > 599:
		return errors.New("want a status from 400 to 599")
	default:
		on.Statuses = append(on.Statuses, status)
	}
	return nil
}

var (
	balancers = []choice[lb.Algorithm]{
		{"p2c", lb.P2C}, {"least-request", lb.LeastRequest}, {"round-robin", lb.RoundRobin},
		{"random", lb.Random}, {"weighted", lb.Weighted}, {"hash", lb.Hash},
	}
	rings = []choice[lb.Ring]{{"skipper", lb.SkipperRing}, {"envoy", lb.EnvoyRing}}
)
