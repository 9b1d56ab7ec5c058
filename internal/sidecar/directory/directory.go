// Package directory finds out which pod has the address of an unmeshed caller. It asks the controller as the data
// path does for an address that is dialled, so the controller needs nothing new and shows nothing more.
package directory

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/outrigger-mesh/outrigger/intercept"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
)

const (
	// maxWatched bounds the subscriptions that a crowd of callers can cause. Further callers go unnamed.
	maxWatched = 128
	// forgetAfter is how long an address stays subscribed to after its last call.
	forgetAfter = 10 * time.Minute
	// port completes the name of a subscription. Any would do, and no application has a reason to dial this one.
	port = intercept.OutboundPort
)

// Discovery subscribes to addresses. Its methods do not block.
type Discovery interface {
	Watch(netip.AddrPort)
	Unwatch(netip.AddrPort)
}

// Owner is a pod and its workload, both as "namespace/name".
type Owner struct{ Pod, Workload string }

// Directory stands between the data path and discovery, and shares the subscriptions. Any goroutine may use it.
type Directory struct {
	discovery Discovery
	onOwner   func(netip.Addr, Owner)

	mu            sync.Mutex
	clusterRanges []netip.Prefix
	callers       map[netip.Addr]*caller
	// dialled holds the addresses whose port the data path has subscribed to as well.
	dialled map[netip.Addr]bool
}

type caller struct {
	// answer is nil until the controller has given one.
	answer   *mesh.Destination
	lastCall time.Time
}

// New returns a directory that calls onOwner whenever a caller's address turns out to be a pod's.
func New(discovery Discovery, onOwner func(netip.Addr, Owner)) *Directory {
	return &Directory{discovery: discovery, onOwner: onOwner, callers: map[netip.Addr]*caller{}, dialled: map[netip.Addr]bool{}}
}

// SetSelf says which addresses pods are given.
func (d *Directory) SetSelf(self *mesh.Self) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.clusterRanges = self.ClusterRanges
}

// Lookup notes a call from an address, and returns its owner if that is known. It reports whether the
// controller is being asked, so that an owner may yet turn up.
func (d *Directory) Lookup(now time.Time, address netip.Addr) (owner Owner, asked bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	c := d.callers[address]
	if c == nil {
		if len(d.callers) >= maxWatched || !d.mayBePod(address) {
			return Owner{}, false
		}
		c = &caller{}
		d.callers[address] = c
		d.discovery.Watch(netip.AddrPortFrom(address, port))
	}
	c.lastCall = now
	return ownerOf(c.answer), true
}

// mayBePod keeps the internet's addresses out. Some network plugins give pods private ones that no Node declares.
func (d *Directory) mayBePod(address netip.Addr) bool {
	return address.IsPrivate() || slices.ContainsFunc(d.clusterRanges, func(r netip.Prefix) bool { return r.Contains(address) })
}

func ownerOf(answer *mesh.Destination) Owner {
	if answer == nil || answer.Kind != mesh.Pod {
		return Owner{}
	}
	owner := Owner{Workload: answer.Name}
	for _, host := range answer.Hosts {
		for _, route := range host.Routes {
			for _, target := range route.Targets {
				for _, endpoint := range target.Cluster.Endpoints {
					owner.Pod = endpoint.Pod
				}
			}
		}
	}
	return owner
}

// SetDestination takes each of the controller's answers, and reports whether the data path needs it too.
func (d *Directory) SetDestination(answer *mesh.Destination) (forDataPath bool) {
	if answer.Address.Port() != port {
		return true
	}
	address := answer.Address.Addr()
	d.mu.Lock()
	c, dialled := d.callers[address], d.dialled[address]
	if c != nil {
		c.answer = answer
	}
	d.mu.Unlock()
	if c != nil && answer.Kind == mesh.Pod {
		d.onOwner(address, ownerOf(answer))
	}
	return dialled
}

// Watch subscribes for the data path.
func (d *Directory) Watch(address netip.AddrPort) {
	if address.Port() == port {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.dialled[address.Addr()] = true
	}
	d.discovery.Watch(address)
}

// Unwatch ends a subscription of the data path's, unless a caller still needs it.
func (d *Directory) Unwatch(address netip.AddrPort) {
	if address.Port() == port {
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.dialled, address.Addr())
		if d.callers[address.Addr()] != nil {
			return
		}
	}
	d.discovery.Unwatch(address)
}

// Restore takes over the callers' addresses among those that an earlier process had subscribed to, and returns the others.
func (d *Directory) Restore(now time.Time, addresses []netip.AddrPort) (dialled []netip.AddrPort) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, address := range addresses {
		if address.Port() != port {
			dialled = append(dialled, address)
		} else if d.callers[address.Addr()] == nil {
			d.callers[address.Addr()] = &caller{lastCall: now}
		}
	}
	return dialled
}

// Run ends the subscriptions of callers that have gone quiet, until ctx ends.
func (d *Directory) Run(ctx context.Context) {
	ticker := time.NewTicker(time.Minute)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case now := <-ticker.C:
			d.expireIdle(now)
		}
	}
}

func (d *Directory) expireIdle(now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for address, c := range d.callers {
		if now.Sub(c.lastCall) < forgetAfter {
			continue
		}
		delete(d.callers, address)
		if !d.dialled[address] {
			d.discovery.Unwatch(netip.AddrPortFrom(address, port))
		}
	}
}
