package route

import (
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
)

// reconnectWait is how long after a stream has ended the control plane may still be about to answer. Servers end
// streams as a matter of course, and the next one is usually open well within this time.
const reconnectWait = time.Second

// SetConnected says whether the control plane can be asked.
func (t *Table) SetConnected(connected bool) {
	now := t.Now()
	if !connected && (t.Pod.Connected || t.disconnectedAt.IsZero()) {
		t.disconnectedAt = now
	}
	t.Pod.SetConnected(now, connected)
}

// DisconnectedAt returns when the control plane was last lost, or the zero time.
func (t *Table) DisconnectedAt() time.Time { return t.disconnectedAt }

// Stale reports whether endpoints may have changed without the sidecar's knowledge: while the control plane is
// away, and after its return for as long as it may take to send them again.
func (t *Table) Stale() bool {
	return !t.Pod.Connected || !t.disconnectedAt.IsZero() && t.Now().Sub(t.Pod.ConnectedAt) < DiscoveryWait
}

// ServedByKubeProxy reports whether dialling the address itself leads to the same pods as its route does.
// With another xDS server than the controller, which describes no pod by its UID, it may lead anywhere.
func (d *Destination) ServedByKubeProxy() bool {
	return d.Owned() && d.Config.Kind == mesh.Service && d.table.Pod.Self.UID != ""
}
