package policy

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
)

const (
	// tracesPath is where an OTLP/HTTP receiver takes spans, below its base URL.
	tracesPath = "/v1/traces"
	// otlpGRPCPort is OTLP's port for gRPC, which people often give in place of the one for HTTP.
	otlpGRPCPort = "4317"
)

// parseTraceEndpoint reads a receiver's base URL, and returns the URL to which spans are posted.
func parseTraceEndpoint(text string) (string, error) {
	const example = "as in http://otel-collector.monitoring:4318"
	base, err := url.Parse(trim(text))
	switch {
	case err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Hostname() == "":
		return "", errors.New("want a URL that starts with http:// or https://, " + example)
	case base.User != nil || base.RawQuery != "" || base.Fragment != "":
		return "", errors.New("want a URL with no user, query or fragment, " + example)
	case base.Port() == otlpGRPCPort:
		return "", errors.New("port 4317 is OTLP over gRPC; want the receiver's HTTP port, " + example)
	}
	if port, err := strconv.ParseUint(base.Port(), 10, 16); base.Port() != "" && (err != nil || port == 0) {
		return "", errors.New("want a port from 1 to 65535, " + example)
	}
	base.Path, base.RawPath = strings.TrimSuffix(strings.TrimRight(base.Path, "/"), tracesPath)+tracesPath, ""
	return base.String(), nil
}

// parseTraceShare refuses a bare number up to 1. Our other annotations would read it as a percentage, and OpenTelemetry's settings as a ratio.
func parseTraceShare(text string) (float64, error) {
	share, err := parsePercent(text)
	if err == nil && !strings.Contains(text, "%") && share > 0 && share <= 0.01 {
		return 0, fmt.Errorf(`write "%.6g%%" or "%.6g%%", whichever is meant`, share*100, share*100*100)
	}
	return share, err
}
