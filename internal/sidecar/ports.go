package sidecar

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/sync/errgroup"

	"github.com/outrigger-mesh/outrigger/intercept"
	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/process/cli"
	"github.com/outrigger-mesh/outrigger/internal/sidecar/admin"
	"github.com/outrigger-mesh/outrigger/internal/sidecar/kubelet"
	"github.com/outrigger-mesh/outrigger/xdsclient"
)

const (
	// maxPortConnections keeps the clients of one port from taking the descriptors that traffic needs.
	maxPortConnections = 512
	maxPortHeadBytes   = 32 << 10
	portHeadTimeout    = 10 * time.Second
	// portIdleTimeout outlasts the usual scrape interval.
	portIdleTimeout = 90 * time.Second
)

// ports is what the sidecar listens on, apart from the data path.
type ports struct {
	admin  []net.Listener
	health net.Listener
	drain  *net.UnixListener
}

func listen() (*ports, error) {
	p := new(ports)
	if err := p.open(); err != nil {
		p.close()
		return nil, fmt.Errorf("%w (does the application, or another sidecar, use this port?)", err)
	}
	return p, nil
}

func (p *ports) open() (err error) {
	adminPort := strconv.Itoa(api.Port)
	listener, err := net.Listen("tcp4", net.JoinHostPort("127.0.0.1", adminPort))
	if err != nil {
		return err
	}
	p.admin = append(p.admin, listener)
	// A pod need not have IPv6.
	if listener, err := net.Listen("tcp6", net.JoinHostPort("::1", adminPort)); err == nil {
		p.admin = append(p.admin, listener)
	}
	p.health, err = net.Listen("tcp", ":"+strconv.Itoa(intercept.HealthPort))
	if err != nil {
		return err
	}
	p.drain, err = listenForDrain(drainSocket)
	return err
}

func (p *ports) close() {
	for _, listener := range p.admin {
		listener.Close()
	}
	if p.health != nil {
		p.health.Close()
	}
	if p.drain != nil {
		p.drain.Close()
	}
}

func (s *sidecar) adminServer(scrape http.Handler) *http.Server {
	resolver := &net.Resolver{Dial: s.dialer.DialContext}
	handler := admin.New(admin.Options{
		Log: s.log, Level: s.level, Now: time.Now,
		Version: cli.Version(), Pod: s.config.pod, Started: s.started, Process: s.process,
		Proxy: s.proxy, Callers: &s.observer.Callers, Journal: &s.observer.journal, Taps: &s.observer.taps, AccessLog: s.observer.accessLog,
		Traffic: s.observer.Traffic, Edges: s.observer.edges.Recent, Collector: s.collector.Load,
		Blockers: s.blockers, ControlPlane: s.controlPlane, Certs: s.certs, Traces: s.observer.spans.Status,
		Resolve: func(ctx context.Context, host string) ([]netip.Addr, error) {
			return resolver.LookupNetIP(ctx, "ip", host)
		},
		Routes: map[string]http.Handler{
			"GET /metrics":               scrape,
			"GET /xds":                   s.discovery.CSDS(),
			"POST " + xdsclient.CSDSPath: s.discovery.CSDS(),
		},
	})
	// CSDS is gRPC.
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetUnencryptedHTTP2(true)
	return &http.Server{Handler: handler, Protocols: &protocols}
}

func (s *sidecar) healthServer(scrape http.Handler) *http.Server {
	return &http.Server{Handler: kubelet.New(kubelet.Options{
		Log: s.log.Named("health"), Probes: s.probes, Dialer: s.dialer,
		Blockers: s.blockers, Activity: s.proxy.Activity, Metrics: scrape,
		Live: func(ctx context.Context) error {
			if _, err := s.proxy.Activity(ctx); err != nil {
				return fmt.Errorf("the data path does not answer: %w", err)
			}
			return nil
		},
	})}
}

// serveHTTP runs server until ctx ends.
func (s *sidecar) serveHTTP(ctx context.Context, server *http.Server, listeners ...net.Listener) error {
	server.ReadHeaderTimeout, server.IdleTimeout, server.MaxHeaderBytes = portHeadTimeout, portIdleTimeout, maxPortHeadBytes
	server.ErrorLog, _ = zap.NewStdLogAt(s.log.Named("http"), zapcore.WarnLevel) // It fails only for an unknown level.
	server.ConnState = (&connLimiter{limit: maxPortConnections}).track
	group, ctx := errgroup.WithContext(ctx)
	server.BaseContext = func(net.Listener) context.Context { return ctx }
	for _, listener := range listeners {
		group.Go(func() error { return server.Serve(listener) })
	}
	<-ctx.Done()
	server.Close()
	if err := group.Wait(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
