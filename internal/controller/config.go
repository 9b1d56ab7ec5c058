package controller

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/outrigger-mesh/outrigger/deploy/webhook"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/controller/ca"
	"github.com/outrigger-mesh/outrigger/internal/controller/ca/incluster"
)

// Config is the controller's command line.
type Config struct {
	Manifests, CADir string

	Kubeconfig, Namespace, CASecret string

	XDSListen, WebhookListen, MetricsListen string

	TrustDomain, ClusterDomain string
	ClusterCIDRs               []string
	ServerNames                []string
	CertLifetime               time.Duration

	Webhook webhook.Options
}

// AddFlags adds a flag for each field, and sets the field to its default.
func (c *Config) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&c.Manifests, "manifests", "", "watch this `folder` of Kubernetes manifests instead of a cluster")
	flags.StringVar(&c.CADir, "ca-dir", "", "`folder` of the certificate authority, filled on first use; goes with --manifests")
	flags.StringVar(&c.Kubeconfig, "kubeconfig", "", "kubeconfig `file` (default: $KUBECONFIG, ~/.kube/config, or the pod's service account)")
	flags.StringVar(&c.Namespace, "namespace", "", "namespace in which Outrigger is installed (default: the pod's own, or "+defaultNamespace+" outside a pod)")
	flags.StringVar(&c.CASecret, "ca-secret", incluster.DefaultSecretName, "`name` of the Secret of the certificate authority, made on first use")
	flags.StringVar(&c.XDSListen, "xds-listen", ":15012", "`address` for xDS and certificates")
	flags.StringVar(&c.WebhookListen, "webhook-listen", ":15017", "`address` for the admission webhook")
	flags.StringVar(&c.MetricsListen, "metrics-listen", ":15014", "`address` for /ready, /live and /metrics")
	flags.StringVar(&c.TrustDomain, "trust-domain", ca.DefaultTrustDomain, "SPIFFE trust `domain` of the mesh")
	flags.StringVar(&c.ClusterDomain, "cluster-domain", "cluster.local", "DNS `domain` of the cluster's Services")
	flags.StringSliceVar(&c.ClusterCIDRs, "cluster-cidrs", nil, "address `ranges` of pods and Services, beyond those in Nodes and ServiceCIDRs")
	flags.StringSliceVar(&c.ServerNames, "server-names", nil, "further DNS `names` or IP addresses for the xDS port's certificate, for clients that check them")
	flags.DurationVar(&c.CertLifetime, "cert-lifetime", ca.DefaultLifetime, "how long each certificate lasts")
	c.Webhook.AddFlags(flags)
}

func (c *Config) check() error {
	switch {
	case c.Manifests != "" && c.Kubeconfig != "":
		return errors.New("--manifests and --kubeconfig are two sources; choose one")
	case c.Manifests != "" && c.CADir == "":
		return errors.New("--manifests needs --ca-dir, a folder in which to keep the certificate authority")
	case c.Manifests == "" && c.CADir != "":
		return errors.New("--ca-dir needs --manifests; in a cluster the authority is in the Secret that --ca-secret names")
	}
	return nil
}

func (c *Config) ranges() ([]netip.Prefix, error) {
	ranges, err := policy.ParseCIDRs(strings.Join(c.ClusterCIDRs, ","))
	if err != nil {
		return nil, fmt.Errorf("--cluster-cidrs: %w", err)
	}
	return ranges, nil
}
