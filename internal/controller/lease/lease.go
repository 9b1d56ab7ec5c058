// Package lease elects one replica by a Kubernetes Lease. client-go's own election would link its whole client set,
// which package kube exists to avoid.
package lease

import (
	"context"
	"crypto/rand"
	"os"
	"sync"
	"time"

	"go.uber.org/zap"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/outrigger-mesh/outrigger/internal/kube"
)

const (
	// duration is how long the others wait for a leader that has fallen silent. It is longer than renewEvery and
	// requestTimeout together, so a leader that cannot renew has stopped by then.
	duration       = 15 * time.Second
	renewEvery     = 5 * time.Second
	requestTimeout = 4 * time.Second
	retryEvery     = 2 * time.Second

	resource = "leases"
)

// Candidate is one replica's part in an election.
type Candidate struct {
	client          rest.Interface
	namespace, name string
	identity        string
	log             *zap.Logger

	// seen is the Lease as it was last read or written, and seenSince when it first had that version. Expiry is judged
	// by this, on our own clock, since the replicas' clocks may differ.
	seen      coordinationv1.Lease
	seenSince time.Time
	// failing is set once an error has been logged, until a request succeeds.
	failing bool
}

// New returns a candidate for the Lease with this name. It makes no request.
func New(cluster *kube.Client, namespace, name string, log *zap.Logger) *Candidate {
	host, _ := os.Hostname() // It is only there for people to read.
	log = log.With(zap.String("lease", namespace+"/"+name))
	return &Candidate{client: cluster.Coordination, namespace: namespace, name: name, identity: host + "_" + rand.Text(), log: log}
}

// Run calls lead each time that this replica is elected, with a context that ends with its term. When ctx ends it
// gives the Lease up, so that another replica need not wait for it to expire.
func (c *Candidate) Run(ctx context.Context, lead func(context.Context)) {
	for ctx.Err() == nil {
		held := c.claim(ctx)
		if held {
			c.serve(ctx, lead)
		}
		sleep(ctx, retryEvery)
	}
	if holder(&c.seen) == c.identity {
		released := c.seen.DeepCopy()
		released.Spec.HolderIdentity = nil
		c.note(c.write(context.WithoutCancel(ctx), released))
	}
}

func (c *Candidate) serve(ctx context.Context, lead func(context.Context)) {
	c.log.Info("elected")
	var leading sync.WaitGroup
	defer leading.Wait()
	term, end := context.WithCancel(ctx)
	defer end()
	leading.Go(func() { lead(term) })
	for held := true; held; {
		sleep(ctx, renewEvery)
		held = ctx.Err() == nil && c.claim(ctx)
	}
	c.log.Info("no longer the leader")
}

// claim takes or renews the Lease if it can, and reports whether it did.
func (c *Candidate) claim(ctx context.Context) (held bool) {
	// A write that was cut short might have been stored all the same, and we could then not release the Lease.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	current := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: c.namespace, Name: c.name}}
	err := c.client.Get().Namespace(c.namespace).Resource(resource).Name(c.name).Do(ctx).Into(current)
	if err != nil && !apierrors.IsNotFound(err) {
		c.note(err)
		return false
	}
	if current.ResourceVersion != c.seen.ResourceVersion {
		c.seen, c.seenSince = *current.DeepCopy(), time.Now()
	}
	now, present := metav1.NowMicro(), holder(current)
	if present != c.identity {
		if present != "" && time.Since(c.seenSince) < duration {
			c.note(nil)
			return false
		}
		current.Spec.HolderIdentity, current.Spec.AcquireTime = &c.identity, &now
	}
	current.Spec.RenewTime, current.Spec.LeaseDurationSeconds = &now, new(int32(duration.Seconds()))
	err = c.write(ctx, current)
	c.note(err)
	return err == nil
}

// write succeeds only if nobody else has written since the Lease was read.
func (c *Candidate) write(ctx context.Context, lease *coordinationv1.Lease) error {
	request := c.client.Post()
	if lease.ResourceVersion != "" {
		request = c.client.Put().Name(c.name)
	}
	var stored coordinationv1.Lease
	if err := request.Namespace(c.namespace).Resource(resource).Body(lease).Timeout(requestTimeout).Do(ctx).Into(&stored); err != nil {
		return err
	}
	c.seen, c.seenSince = stored, time.Now()
	return nil
}

// note logs the first of a run of errors. Losing a race for the Lease is none.
func (c *Candidate) note(err error) {
	failed := err != nil && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err)
	if failed && !c.failing {
		c.log.Warn("cannot take part in the election", zap.Error(err))
	}
	c.failing = failed
}

func holder(lease *coordinationv1.Lease) string {
	if lease.Spec.HolderIdentity == nil {
		return ""
	}
	return *lease.Spec.HolderIdentity
}

func sleep(ctx context.Context, length time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(length):
	}
}
