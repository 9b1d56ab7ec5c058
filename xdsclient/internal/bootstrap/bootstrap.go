// Package bootstrap reads gRPC's xDS bootstrap file (gRFCs A27, A29, A65, A71 and A97).
package bootstrap

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/outrigger-mesh/outrigger/xdsclient/internal/provider"
)

// Config is a validated bootstrap file.
type Config struct {
	// Servers is in order of preference, and not empty.
	Servers []Server
	Node    *corev3.Node
	// Providers holds the certificate providers that clusters may name.
	Providers map[string]*provider.Provider
}

type file struct {
	Servers   []serverEntry   `json:"xds_servers"`
	Node      json.RawMessage `json:"node"`
	Providers map[string]struct {
		Plugin string          `json:"plugin_name"`
		Config json.RawMessage `json:"config"`
	} `json:"certificate_providers"`
}

// Parse validates a file's content. lookup gives the value of each ${NAME} in the node, by which one file
// can serve every pod.
func Parse(content []byte, lookup func(name string) (string, bool)) (*Config, error) {
	content, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	if err != nil {
		return nil, err
	}
	var in file
	if err := json.Unmarshal(content, &in); err != nil {
		return nil, locate(content, err)
	}
	if len(in.Servers) == 0 {
		return nil, errors.New("xds_servers lists no server")
	}
	out := &Config{Providers: map[string]*provider.Provider{}}
	for i, entry := range in.Servers {
		server, err := entry.server()
		if err != nil {
			return nil, fmt.Errorf("xds_servers[%d]: %w", i, err)
		}
		out.Servers = append(out.Servers, server)
	}
	out.Node, err = parseNode(in.Node, lookup)
	if err != nil {
		return nil, fmt.Errorf("node: %w", err)
	}
	for name, entry := range in.Providers {
		// Like gRPC, fail for another plugin only when a cluster asks for it.
		if entry.Plugin != "file_watcher" {
			continue
		}
		out.Providers[name], err = parseProvider(entry.Config)
		if err != nil {
			return nil, fmt.Errorf("certificate_providers[%q]: %w", name, err)
		}
	}
	return out, nil
}

// locate adds the line to a JSON error, and leaves Go's type names out.
func locate(content []byte, err error) error {
	line := func(offset int64) int { return 1 + bytes.Count(content[:min(int(offset), len(content))], []byte("\n")) }
	var syntax *json.SyntaxError
	var mismatch *json.UnmarshalTypeError
	switch {
	case errors.As(err, &syntax):
		return fmt.Errorf("line %d: not valid JSON: %w", line(syntax.Offset), err)
	case errors.As(err, &mismatch) && mismatch.Field == "":
		return fmt.Errorf("want a JSON object, not a JSON %s", mismatch.Value)
	case errors.As(err, &mismatch):
		return fmt.Errorf("line %d: %s cannot be a JSON %s", line(mismatch.Offset), mismatch.Field, mismatch.Value)
	}
	return err
}

var variable = regexp.MustCompile(`\$\{\w+\}`)

func parseNode(raw json.RawMessage, lookup func(string) (string, bool)) (*corev3.Node, error) {
	node := &corev3.Node{}
	if isNull(raw) {
		return node, nil
	}
	var unset error
	raw = variable.ReplaceAllFunc(raw, func(reference []byte) []byte {
		value, ok := lookup(strings.Trim(string(reference), "${}"))
		if !ok {
			unset = fmt.Errorf("%s is not set in the environment", reference)
		}
		quoted, _ := json.Marshal(value) // A string always can be.
		return quoted[1 : len(quoted)-1]
	})
	if unset != nil {
		return nil, unset
	}
	return node, protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(raw, node)
}

func parseProvider(raw json.RawMessage) (*provider.Provider, error) {
	var in struct {
		Certificate string          `json:"certificate_file"`
		Key         string          `json:"private_key_file"`
		Roots       string          `json:"ca_certificate_file"`
		Refresh     json.RawMessage `json:"refresh_interval"`
		BundleMap   string          `json:"spiffe_trust_bundle_map_file"`
	}
	if !isNull(raw) {
		if err := json.Unmarshal(raw, &in); err != nil {
			return nil, errors.New("config must be an object, and its file names strings")
		}
	}
	if in.BundleMap != "" {
		return nil, errors.New("spiffe_trust_bundle_map_file is not supported; use ca_certificate_file")
	}
	var refresh durationpb.Duration
	if !isNull(in.Refresh) && protojson.Unmarshal(in.Refresh, &refresh) != nil {
		return nil, fmt.Errorf(`refresh_interval is %s; want seconds, as in "600s"`, in.Refresh)
	}
	return provider.New(provider.Files{Certificate: in.Certificate, Key: in.Key, Roots: in.Roots, Refresh: refresh.AsDuration()})
}

func isNull(raw json.RawMessage) bool { return len(raw) == 0 || string(raw) == "null" }
