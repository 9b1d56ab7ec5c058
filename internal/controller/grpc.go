package controller

import (
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"

	"github.com/outrigger-mesh/outrigger/internal/controller/ads"
)

const (
	serviceName = "outrigger-controller"

	// connectionAge evens sidecars out over the replicas, and has each show its token again. gRPC varies it by 10%.
	connectionAge = 30 * time.Minute
	// connectionGrace lets a certificate request finish. An xDS stream never does, so it is then cut.
	connectionGrace = 10 * time.Second
	// A client that is silent for pingAfter, and then for pingTimeout, has gone.
	pingAfter   = time.Minute
	pingTimeout = 20 * time.Second
	// minPingInterval is how often clients may ping.
	minPingInterval     = 5 * time.Second
	handshakeTimeout    = 20 * time.Second
	maxStreamsPerClient = 16
	maxRequestHeadBytes = 64 << 10
	requestWindowBytes  = 128 << 10
	drainGrace          = time.Second
)

// serveXDS accepts nobody until the model is complete: an early answer would say that Services do not exist.
func (c *Controller) serveXDS(ctx context.Context) error {
	select {
	case <-c.synced:
	case <-ctx.Done():
		return c.xdsListener.Close()
	}
	server := grpc.NewServer(
		grpc.Creds(credentials.NewTLS(c.authority.ServerConfig(c.serverNames()...))),
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.KeepaliveParams(keepalive.ServerParameters{
			MaxConnectionAge: connectionAge, MaxConnectionAgeGrace: connectionGrace, Time: pingAfter, Timeout: pingTimeout,
		}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: minPingInterval, PermitWithoutStream: true}),
		grpc.MaxConcurrentStreams(maxStreamsPerClient),
		grpc.MaxHeaderListSize(maxRequestHeadBytes),
		// TLS buffers what it reads already, and a second buffer for each sidecar would add 32 KiB to its cost.
		grpc.ReadBufferSize(0),
		// Fixed windows spare the ping with which gRPC would measure the link after each acknowledgement.
		grpc.StaticStreamWindowSize(requestWindowBytes),
		grpc.StaticConnWindowSize(requestWindowBytes),
		grpc.WaitForHandlers(true),
	)
	c.ads.Register(server)
	signed := promauto.With(c.registry).NewCounterVec(prometheus.CounterOpts{
		Name: "outrigger_controller_certificate_requests_total", Help: "Requests for a certificate, by gRPC status.",
	}, []string{"code"})
	c.authenticator.Register(server, func(code codes.Code) { signed.WithLabelValues(code.String()).Inc() })

	c.log.Info("serving", zap.Stringer("xds", c.xdsListener.Addr()), zap.Stringer("webhook", c.webhookListener.Addr()),
		zap.Stringer("metrics", c.metricsListener.Addr()))
	served := make(chan error, 1)
	go func() { served <- server.Serve(c.xdsListener) }()
	select {
	case err := <-served:
		server.Stop()
		return err
	case <-ctx.Done():
	}
	c.ads.Drain()
	// A client that reads nothing would hold a graceful stop up for ever.
	force := time.AfterFunc(ads.MaxDrain+drainGrace, server.Stop)
	defer force.Stop()
	server.GracefulStop()
	if err := <-served; !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

// serverNames lists what a client that checks host names may have dialled. Sidecars check the SPIFFE ID instead.
func (c *Controller) serverNames() []string {
	service := serviceName + "." + c.environment.namespace
	names := append([]string{"localhost", "127.0.0.1", "::1", serviceName, service, service + ".svc", service + ".svc." + c.config.ClusterDomain},
		c.config.ServerNames...)
	if host, err := os.Hostname(); err == nil {
		names = append(names, host)
	}
	addresses, err := net.InterfaceAddrs()
	if err != nil {
		c.log.Warn("the certificate will lack this host's addresses", zap.Error(err))
	}
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok && !network.IP.IsLinkLocalUnicast() {
			names = append(names, network.IP.String())
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
