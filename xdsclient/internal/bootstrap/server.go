package bootstrap

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/outrigger-mesh/outrigger/xdsclient/internal/provider"
	"github.com/outrigger-mesh/outrigger/xdsclient/internal/store"
	"github.com/outrigger-mesh/outrigger/xdsclient/internal/transport"
)

// defaultPort is gRPC's.
const defaultPort = "443"

// Server is one entry of xds_servers.
type Server struct {
	Target transport.Target
	// Files holds the certificates of the connection, or is nil for plaintext.
	Files *provider.Provider
	Delta bool
	Rules store.Rules
}

type serverEntry struct {
	URI      string            `json:"server_uri"`
	Channel  []credentialEntry `json:"channel_creds"`
	Call     []credentialEntry `json:"call_creds"`
	Features []string          `json:"server_features"`
}

type credentialEntry struct {
	Type   string          `json:"type"`
	Config json.RawMessage `json:"config"`
}

func (e *serverEntry) server() (out Server, err error) {
	out.Delta = slices.Contains(e.Features, "delta")
	out.Rules.IgnoreDeletion = slices.Contains(e.Features, "ignore_resource_deletion")
	out.Rules.FailOnDataErrors = slices.Contains(e.Features, "fail_on_data_errors")
	out.Target, err = parseURI(e.URI)
	if err != nil {
		return out, fmt.Errorf("server_uri %q: %w", e.URI, err)
	}
	if err := out.secureChannel(e.Channel); err != nil {
		return out, fmt.Errorf("channel_creds: %w", err)
	}
	if err := out.authenticateCalls(e.Call); err != nil {
		return out, fmt.Errorf("call_creds: %w", err)
	}
	return out, nil
}

var errURIForm = errors.New("want HOST:PORT, dns:///HOST:PORT or unix:///PATH")

func parseURI(uri string) (transport.Target, error) {
	uri = strings.TrimSpace(uri)
	if path, ok := strings.CutPrefix(uri, "unix:"); ok {
		path = strings.TrimPrefix(path, "//")
		if path == "" {
			return transport.Target{}, errURIForm
		}
		return transport.Target{Network: "unix", Address: path}, nil
	}
	for _, scheme := range []string{"dns:///", "passthrough:///"} {
		uri = strings.TrimPrefix(uri, scheme)
	}
	if rest, ok := strings.CutPrefix(uri, "dns:"); ok && strings.Trim(rest, "0123456789") != "" {
		uri = rest
	}
	host, port, err := net.SplitHostPort(uri)
	if err != nil {
		host, port, err = net.SplitHostPort(uri + ":" + defaultPort)
	}
	if number, _ := strconv.ParseUint(port, 10, 32); err != nil || host == "" || number == 0 || number > 65535 || strings.ContainsAny(host, "/ ") {
		return transport.Target{}, errURIForm
	}
	return transport.Target{Network: "tcp", Address: net.JoinHostPort(host, port)}, nil
}

// secureChannel takes the first type that is supported.
func (s *Server) secureChannel(entries []credentialEntry) (err error) {
	for _, entry := range entries {
		switch entry.Type {
		case "insecure":
			s.Target.Credentials = []grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials())}
			return nil
		case "tls":
			s.Files, err = parseProvider(entry.Config)
			s.Target.Credentials = []grpc.DialOption{grpc.WithTransportCredentials(freshTLS{credentials.NewTLS(nil), s.Files})}
			return err
		}
	}
	return errors.New(`want an entry of type "insecure" or "tls"`)
}

func (s *Server) authenticateCalls(entries []credentialEntry) error {
	for _, entry := range entries {
		if entry.Type != "jwt_token_file" {
			continue
		}
		var config struct {
			File string `json:"jwt_token_file"`
		}
		if json.Unmarshal(entry.Config, &config) != nil || config.File == "" {
			return errors.New("config must name a jwt_token_file")
		}
		if s.Files == nil {
			return errors.New("a token is sent only over TLS")
		}
		s.Target.Credentials = append(s.Target.Credentials, grpc.WithPerRPCCredentials(tokenFile(config.File)))
	}
	return nil
}

// freshTLS is TLS with what a provider holds at the time of each handshake.
type freshTLS struct {
	credentials.TransportCredentials
	files *provider.Provider
}

func (f freshTLS) Clone() credentials.TransportCredentials { return f }

func (f freshTLS) ClientHandshake(ctx context.Context, authority string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	host, _, err := net.SplitHostPort(authority)
	if err != nil {
		host = authority
	}
	client := provider.Client{Accept: func(leaf *x509.Certificate) error { return leaf.VerifyHostname(host) }}
	if f.files.HasIdentity() {
		client.Identity = f.files
	}
	if f.files.HasRoots() {
		client.Roots = f.files
	}
	config, err := client.Config()
	if err != nil {
		return nil, nil, err
	}
	return credentials.NewTLS(config).ClientHandshake(ctx, authority, conn)
}

// tokenFile is read for each call, since the kubelet replaces it.
type tokenFile string

func (tokenFile) RequireTransportSecurity() bool { return true }

func (path tokenFile) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	token, err := os.ReadFile(string(path))
	return map[string]string{"authorization": "Bearer " + strings.TrimSpace(string(token))}, err
}
