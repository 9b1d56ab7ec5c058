package sidecar

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"time"
)

// flushTime is how long the last spans may delay the exit.
const flushTime = time.Second

// exportSpans exports until ctx ends. The function that it returns then sends what is left, while the data path still runs.
// Nothing is exported in between, so that a shutdown, which waits for open calls, never waits for the collector.
func (s *sidecar) exportSpans(ctx context.Context) (flush func(context.Context)) {
	ctx, stop := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		s.observer.spans.Run(ctx)
	}()
	return func(running context.Context) {
		stop()
		<-stopped
		running, cancel := context.WithTimeout(running, flushTime)
		defer cancel()
		s.observer.spans.Flush(running)
	}
}

// dialAsApplication reaches an address as the application would: through the data path, unless it is on loopback.
func (s *sidecar) dialAsApplication(ctx context.Context, network, address string) (net.Conn, error) {
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	resolver := &net.Resolver{Dial: s.dialer.DialContext}
	port, err := resolver.LookupPort(ctx, network, portText)
	if err != nil {
		return nil, err
	}
	found, err := resolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(found, func(ip netip.Addr) bool { return ip.IsLoopback() || ip.Unmap().IsUnspecified() }) {
		return s.dialer.DialContext(ctx, network, address)
	}
	collector := netip.AddrPortFrom(found[0].Unmap().WithZone(""), uint16(port))
	s.collector.Store(&collector)
	return s.proxy.Dial(collector)
}
