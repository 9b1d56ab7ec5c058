package policy

import (
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

var spacedDash = regexp.MustCompile(`[ \t]*-[ \t]*`)

// ParsePorts reads a list such as "25, 8000-8100". An empty one, or "none", has no ports.
func ParsePorts(text string) (Ports, error) {
	if isOff(text) {
		return nil, nil
	}
	var ports Ports
	for _, item := range items(spacedDash.ReplaceAllString(text, "-")) {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.ParseUint(from, 10, 16)
		last, errLast := strconv.ParseUint(to, 10, 16)
		switch {
		case errFirst != nil || errLast != nil || first == 0 || last == 0:
			return nil, fmt.Errorf(`%q is not a port number from 1 to 65535, or a range such as "8000-8100"`, item)
		case first > last:
			return nil, fmt.Errorf("the range %q runs backwards: did you mean %q?", item, to+"-"+from)
		}
		ports = append(ports, PortRange{uint16(first), uint16(last)})
	}
	return ports, nil
}

// String returns the ports as ParsePorts reads them.
func (p Ports) String() string {
	parts := make([]string, len(p))
	for i, r := range p {
		parts[i] = strconv.Itoa(int(r.First))
		if r.Last != r.First {
			parts[i] += "-" + strconv.Itoa(int(r.Last))
		}
	}
	return strings.Join(parts, ",")
}

// ParseCIDRs reads a list of address ranges and single addresses. Host bits are cleared.
func ParseCIDRs(text string) ([]netip.Prefix, error) {
	if isOff(text) {
		return nil, nil
	}
	var ranges []netip.Prefix
	for _, item := range items(text) {
		prefix, err := netip.ParsePrefix(item)
		if addr, notAddr := netip.ParseAddr(item); notAddr == nil && addr.Zone() == "" {
			prefix, err = netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen()), nil
		}
		if err != nil || prefix.Addr().Is4In6() {
			return nil, fmt.Errorf(`%q is not an address, or a range such as "10.1.0.0/16"`, item)
		}
		ranges = append(ranges, prefix.Masked())
	}
	return ranges, nil
}
