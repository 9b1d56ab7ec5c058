// Package controller assembles the controller: a source of Kubernetes objects, the model, the xDS server, the
// certificate authority and the webhook.
package controller

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/outrigger-mesh/outrigger/deploy/webhook"
	"github.com/outrigger-mesh/outrigger/internal/controller/ads"
	"github.com/outrigger-mesh/outrigger/internal/controller/ca"
	"github.com/outrigger-mesh/outrigger/internal/controller/ca/incluster"
	"github.com/outrigger-mesh/outrigger/internal/controller/model"
	"github.com/outrigger-mesh/outrigger/internal/controller/resource"
)

// shutdownDelay is how long a replica in a cluster goes on serving once it is told to stop. Until the cluster has
// dropped its endpoint, a closed port would fail the admission of pods.
const shutdownDelay = 5 * time.Second

// Controller is one replica.
type Controller struct {
	config   Config
	log      *zap.Logger
	registry *prometheus.Registry

	model         *model.Model
	ads           *ads.Server
	environment   environment
	authority     *ca.Authority
	authenticator *ca.Authenticator
	webhook       *webhook.Server

	xdsListener, webhookListener, metricsListener net.Listener
	// synced is closed once the model is complete.
	synced chan struct{}
}

// New loads the authority and opens the ports. Run serves and closes them.
func New(ctx context.Context, config Config, log *zap.Logger) (*Controller, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	ranges, err := config.ranges()
	if err != nil {
		return nil, err
	}
	config.ClusterDomain = strings.ToLower(strings.Trim(config.ClusterDomain, "."))
	c := &Controller{config: config, log: log, registry: prometheus.NewRegistry(), synced: make(chan struct{})}
	c.model = model.New(model.Options{TrustDomain: config.TrustDomain, Ranges: ranges, FromManifests: config.Manifests != "", Now: time.Now})
	c.ads = ads.New(ads.Options{
		Model:        c.model,
		Builder:      resource.Builder{ClusterDomain: config.ClusterDomain, HoldFor: resource.DefaultHoldFor, Log: log},
		Authenticate: c.authenticate,
		Metrics:      c.registry,
		Log:          log,
	})
	if config.Manifests != "" {
		c.environment, err = c.folderEnvironment()
	} else {
		c.environment, err = c.clusterEnvironment()
	}
	if err != nil {
		return nil, err
	}

	admission := config.Webhook
	admission.Log, admission.Namespace, admission.TrustDomain = log, c.environment.namespace, config.TrustDomain
	if c.environment.cluster != nil {
		admission.Cluster = c.environment.cluster.Config
	}
	if c.webhook, err = webhook.New(admission); err != nil {
		return nil, err
	}
	c.authority, err = ca.New(ctx, c.environment.store, ca.Options{TrustDomain: config.TrustDomain, Lifetime: config.CertLifetime, Log: log})
	if err != nil {
		return nil, err
	}
	c.authenticator = ca.NewAuthenticator(c.authority, c.environment.tokens, c.model.Account)
	c.registerMetrics()
	if err := c.listen(ctx); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Controller) listen(ctx context.Context) error {
	var opened []net.Listener
	for _, port := range []struct{ flag, address string }{
		{"--xds-listen", c.config.XDSListen}, {"--webhook-listen", c.config.WebhookListen}, {"--metrics-listen", c.config.MetricsListen},
	} {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", port.address)
		if err != nil {
			for _, open := range opened {
				err = errors.Join(err, open.Close())
			}
			return fmt.Errorf("%s: %w", port.flag, err)
		}
		opened = append(opened, listener)
	}
	c.xdsListener, c.webhookListener, c.metricsListener = opened[0], opened[1], opened[2]
	return nil
}

// XDSAddress returns where xDS is served.
func (c *Controller) XDSAddress() net.Addr { return c.xdsListener.Addr() }

// MetricsAddress returns where /ready and /metrics are served.
func (c *Controller) MetricsAddress() net.Addr { return c.metricsListener.Addr() }

// Run serves until stop ends, or some part fails.
func (c *Controller) Run(stop context.Context) error {
	serving, endServing := context.WithCancel(context.WithoutCancel(stop))
	defer endServing()
	// Everything else outlives the xDS server, so that streams get updates until they have been drained.
	background, endBackground := context.WithCancel(context.WithoutCancel(stop))
	defer endBackground()
	group, background := errgroup.WithContext(background)

	group.Go(func() error { return c.environment.follow(background, func() { close(c.synced) }) })
	group.Go(func() error { c.ads.Run(background); return nil })
	group.Go(func() error { return c.authority.Run(background) })
	group.Go(func() error { return c.webhook.Serve(background, c.webhookListener) })
	group.Go(func() error { return c.serveStatus(background, stop) })
	group.Go(func() error { defer endBackground(); return c.serveXDS(serving) })
	var delay time.Duration
	if cluster := c.environment.cluster; cluster != nil {
		delay = shutdownDelay
		group.Go(func() error { return incluster.NewRootsPublisher(cluster, c.authority, c.log).Run(background) })
		group.Go(func() error { c.writeRouteStatus(background); return nil })
	}

	select {
	case <-background.Done():
	case <-stop.Done():
		c.log.Info("shutting down")
		select {
		case <-background.Done():
		case <-time.After(delay):
		}
	}
	endServing()
	return group.Wait()
}

func (c *Controller) writeRouteStatus(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-c.synced:
		c.environment.statuses.Run(ctx, c.environment.namespace)
	}
}

func (c *Controller) authenticate(ctx context.Context) (resource.Owner, error) {
	caller, err := c.authenticator.Authenticate(ctx)
	if err != nil {
		return resource.Owner{}, err
	}
	return resource.Owner{Namespace: caller.Namespace, Pod: caller.Pod, UID: caller.UID}, nil
}
