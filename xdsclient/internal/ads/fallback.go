package ads

import (
	"context"
	"sync"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/outrigger-mesh/outrigger/xdsclient/internal/resource"
	"github.com/outrigger-mesh/outrigger/xdsclient/internal/transport"
)

// preferredIsBack ends a stream to a fallback server.
type preferredIsBack struct{ index int }

func (preferredIsBack) Error() string { return "a preferred server answers again" }

// failback keeps trying the servers that are preferred to the one in use.
type failback struct {
	back   chan preferredIsBack
	cancel context.CancelFunc
	group  sync.WaitGroup
}

func (c *Client) startFailback(ctx context.Context, inUse int) *failback {
	ctx, cancel := context.WithCancel(ctx)
	l := &failback{back: make(chan preferredIsBack, inUse), cancel: cancel}
	for index, server := range c.options.Servers[:inUse] {
		l.group.Go(func() {
			for backoff := (transport.Backoff{Random: c.options.Random}); backoff.Wait(ctx); {
				err := c.try(ctx, server)
				if err == nil {
					l.back <- preferredIsBack{index}
					return
				}
				server.Delta = server.Delta != (status.Code(err) == codes.Unimplemented)
			}
		})
	}
	return l
}

func (l *failback) close() {
	l.cancel()
	l.group.Wait()
}

// try returns nil if a server answers a request for its listeners.
func (c *Client) try(ctx context.Context, server Server) error {
	var request proto.Message = &discoveryv3.DiscoveryRequest{Node: c.options.Node, TypeUrl: resource.ListenerType.URL()}
	if server.Delta {
		request = &discoveryv3.DeltaDiscoveryRequest{Node: c.options.Node, TypeUrl: resource.ListenerType.URL()}
	}
	s := openStream(ctx, server.Conn, server.Delta)
	defer s.close()
	timeout := time.After(2 * c.options.ProbeAfter)
	for requests := s.requests; ; requests = nil {
		select {
		case requests <- request:
		case <-s.responses:
			return nil
		case err := <-s.ended:
			return err
		case <-timeout:
			server.Conn.Cut()
			return errStalled
		}
	}
}
