package xdsclient

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/xdswire"
	"github.com/outrigger-mesh/outrigger/lb"
	"github.com/outrigger-mesh/outrigger/xdsclient/internal/ads"
	"github.com/outrigger-mesh/outrigger/xdsclient/internal/bootstrap"
	"github.com/outrigger-mesh/outrigger/xdsclient/internal/transport"
)

// clientFeatures tells other servers what the client can do, in the terms of Envoy's API.
var clientFeatures = []string{
	"envoy.lb.does_not_support_overprovisioning",
	"envoy.lrs.supports_send_all_clusters",
	"xds.config.resource-in-sotw",
}

func (c *Client) useController(options Options) error {
	if _, _, err := net.SplitHostPort(options.Address); err != nil {
		return fmt.Errorf("the controller's address is %q; want HOST:PORT", options.Address)
	}
	if namespace, name, _ := strings.Cut(options.Pod, "/"); namespace == "" || name == "" {
		return fmt.Errorf("the pod is %q; want NAMESPACE/NAME", options.Pod)
	}
	conn, err := transport.New(transport.Target{
		Network: "tcp", Address: options.Address, SocketMark: options.SocketMark, Credentials: options.DialOptions,
	})
	if err != nil {
		return err
	}
	c.options.Servers = []ads.Server{{Name: options.Address, Conn: conn, Delta: true}}
	c.options.Node = xdswire.Node(options.Pod, options.Version)
	c.options.Store.Pod = options.Pod
	return nil
}

func (c *Client) useBootstrap(options Options) error {
	content, err := os.ReadFile(options.Bootstrap)
	if pathErr := (*fs.PathError)(nil); errors.As(err, &pathErr) {
		return pathErr.Err
	}
	config, err := bootstrap.Parse(content, options.variable)
	if err != nil {
		return err
	}
	for _, server := range config.Servers {
		server.Target.SocketMark = options.SocketMark
		conn, err := transport.New(server.Target)
		if err != nil {
			return err
		}
		c.options.Servers = append(c.options.Servers, ads.Server{Name: server.Target.Address, Conn: conn, Delta: server.Delta, Rules: server.Rules})
		if server.Files != nil {
			c.files = append(c.files, server.Files)
		}
	}
	c.files = slices.AppendSeq(c.files, maps.Values(config.Providers))
	c.options.Store.Decoder.Providers = config.Providers

	node, own := config.Node, xdswire.Node(options.Pod, options.Version)
	node.Id, node.ClientFeatures = cmp.Or(node.GetId(), own.GetId()), clientFeatures
	node.UserAgentName, node.UserAgentVersionType = own.GetUserAgentName(), own.GetUserAgentVersionType()
	c.options.Node = node
	c.options.Store.Self = &mesh.Self{
		Pod: options.Pod,
		// The node's ID will not do: pods that share a file may share it, and would all choose one window.
		Caller: lb.Caller{ID: cmp.Or(options.Pod, rand.Text()), Zone: node.GetLocality().GetZone()},
	}
	return nil
}

// variable gives the value of a ${NAME} in the bootstrap file's node.
func (o Options) variable(name string) (string, bool) {
	namespace, pod, known := strings.Cut(o.Pod, "/")
	switch {
	case known && name == "POD_NAMESPACE":
		return namespace, true
	case known && name == "POD_NAME":
		return pod, true
	default:
		return os.LookupEnv(name)
	}
}
