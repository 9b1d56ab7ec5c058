package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

var schemePorts = map[string]string{"http": "80", "ws": "80", "https": "443", "wss": "443"}

// findAddress reads what people paste: an address, a destination's name as the sidecar shows it, a
// host name and port, or a URL.
func (s *server) findAddress(ctx context.Context, text string, known []report.Destination) (netip.AddrPort, error) {
	text = strings.TrimSpace(text)
	if text == "" {
		return netip.AddrPort{}, errors.New("say which address, as in /explain?addr=10.96.0.80:80 or /explain?addr=payments:80")
	}
	for _, d := range known {
		if destinationName(d) == text {
			return d.Address, nil
		}
	}
	host, port, err := splitTarget(text)
	if err != nil {
		return netip.AddrPort{}, err
	}
	address, err := netip.ParseAddr(host)
	if err != nil {
		found, err := s.Resolve(ctx, host)
		if err != nil || len(found) == 0 {
			return netip.AddrPort{}, fmt.Errorf("%s does not resolve in this pod, so a call would fail before it reached the sidecar: %w",
				host, cmp.Or(err, errors.New("no address")))
		}
		address = found[0]
	}
	return netip.AddrPortFrom(address.Unmap().WithZone(""), port), nil
}

func splitTarget(text string) (host string, port uint16, err error) {
	location := text
	if !strings.Contains(text, "://") {
		// "namespace/name:port" is how the sidecar names a Service; DNS calls it name.namespace.
		if namespace, rest, ok := strings.Cut(text, "/"); ok && !strings.Contains(namespace, ":") {
			if name, port, ok := strings.Cut(rest, ":"); ok {
				location = name + "." + namespace + ":" + port
			}
		}
		location = "//" + location
	}
	parsed, err := url.Parse(location)
	if err != nil || parsed.Hostname() == "" || strings.Count(parsed.Host, ":") > 1 && parsed.Host[0] != '[' {
		return "", 0, fmt.Errorf("%.100q is not HOST:PORT, [IPv6]:PORT or a URL", text)
	}
	number, err := strconv.ParseUint(cmp.Or(parsed.Port(), schemePorts[parsed.Scheme]), 10, 16)
	if err != nil || number == 0 {
		return "", 0, fmt.Errorf("%.100q needs a port from 1 to 65535, as in payments:80", text)
	}
	return parsed.Hostname(), uint16(number), nil
}
