package resource

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	managerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/xdswire"
)

// Listener is where the configuration of a dialled address starts.
type Listener struct {
	xdswire.Listener
	ResourceName string
	// Routes is set if the routes are inline, and RoutesName if they are a resource of their own.
	Routes     *Routes
	RoutesName string
	// Timeout is for routes that state none.
	Timeout time.Duration
	// Self is set, alone, in the listener that is private to the sidecar's pod.
	Self *mesh.Self
}

// Unknown reports whether the listener says only that the server knows nothing of its address.
func (l *Listener) Unknown() bool { return l.Kind == mesh.Unowned && !l.Unmanaged }

func (d *Decoder) decodeListener(raw *anypb.Any) Decoded {
	var in listenerv3.Listener
	if err := unpack(raw, &in); err != nil {
		return Decoded{Err: err}
	}
	listener, err := d.listener(&in)
	decoded := verdict(in.GetName(), listener, err)
	decoded.Addresses = listenerAddresses(&in)
	return decoded
}

// listenerAddresses leaves out 0.0.0.0 and ::, which istiod gives to Services that have no ClusterIP.
// Taking them for "any address" would capture all of a port's traffic.
func listenerAddresses(in *listenerv3.Listener) []netip.AddrPort {
	var addresses []netip.AddrPort
	if address, err := tcpAddress(in.GetAddress()); err == nil {
		addresses = append(addresses, address)
	} else if address, ok := xdswire.ParseListenerName(in.GetName()); ok {
		addresses = append(addresses, address)
	}
	for _, additional := range in.GetAdditionalAddresses() {
		if address, err := tcpAddress(additional.GetAddress()); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

func (d *Decoder) listener(in *listenerv3.Listener) (*Listener, error) {
	if _, private := xdswire.ParseSelfName(in.GetName()); private {
		self, err := xdswire.DecodeSelf(in.GetMetadata())
		return &Listener{Self: self}, err
	}
	metadata, err := xdswire.DecodeListener(in.GetMetadata())
	if err != nil {
		return nil, err
	}
	out := &Listener{Listener: metadata, ResourceName: in.GetName()}
	if out.Kind == mesh.Unowned {
		return out, nil
	}
	manager, err := connectionManager(in)
	if err != nil {
		return nil, err
	}
	if err := refuse(manager, "scoped_routes", "early_header_mutation_extensions"); err != nil {
		return nil, err
	}
	if err := checkFilters(manager.GetHttpFilters()); err != nil {
		return nil, err
	}
	out.Timeout = manager.GetCommonHttpProtocolOptions().GetMaxStreamDuration().AsDuration()
	if out.Timeout < 0 {
		return nil, errors.New("max_stream_duration is negative")
	}
	if inline := manager.GetRouteConfig(); inline != nil {
		out.Routes, err = d.routes(inline)
		return out, err
	}
	out.RoutesName = manager.GetRds().GetRouteConfigName()
	if err := checkReference("rds.route_config_name", out.RoutesName); err != nil {
		return nil, err
	}
	return out, sameServer("rds.config_source", manager.GetRds().GetConfigSource())
}

// connectionManager finds the manager in an api_listener, or in a filter chain that amounts to one.
func connectionManager(in *listenerv3.Listener) (*managerv3.HttpConnectionManager, error) {
	raw := in.GetApiListener().GetApiListener()
	if raw == nil {
		chains := in.GetFilterChains()
		if len(chains) != 1 || len(chains[0].GetFilters()) != 1 {
			return nil, errors.New("want an api_listener, or one filter chain of one filter")
		}
		if err := refuse(in, "default_filter_chain", "filter_chain_matcher", "listener_filters"); err != nil {
			return nil, err
		}
		if err := refuse(chains[0], "filter_chain_match", "transport_socket", "use_proxy_proto"); err != nil {
			return nil, fmt.Errorf("filter chain: %w", err)
		}
		raw = chains[0].GetFilters()[0].GetTypedConfig()
	}
	manager := &managerv3.HttpConnectionManager{}
	return manager, unpack(raw, manager)
}
