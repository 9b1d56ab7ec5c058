package outbound

import (
	"github.com/outrigger-mesh/outrigger/internal/dataplane/pool"
)

// directory is a server as the pool.Directory of its pools.
type directory Server

// IsGone asks about the pod's own address. A Service's endpoints would not tell: a pod leaves them
// when it is only unready, as all pods do on a node that is cut off.
func (s *directory) IsGone(key pool.Key) bool {
	return key.UID != "" && !key.AnyPod && (*Server)(s).watch(key.Address).LacksPod(key.UID)
}

// OnReachable lets the balancers use the backend again at once.
func (s *directory) OnReachable(key pool.Key) {
	for _, c := range s.clusters {
		for _, e := range c.Endpoints {
			if e.Address == key.Address {
				c.Balancer.Reconnected(s.loop.Now(), e.ID)
			}
		}
	}
}
