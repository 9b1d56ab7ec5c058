package harness

import (
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/lab"
)

// Admin returns the body of one of the sidecar's admin routes.
func (p *Pod) Admin(path string) string {
	p.t.Helper()
	body, err := p.Fetch(Context(p.t), lab.AdminURL+path)
	Must(p.t, err)
	return string(body)
}

// AdminJSON decodes one of the sidecar's admin routes.
func AdminJSON[T any](p *Pod, path string) (reply T) {
	p.t.Helper()
	Must(p.t, json.Unmarshal([]byte(p.Admin(path)), &reply))
	return reply
}

// Status returns the sidecar's /status.
func (p *Pod) Status() api.Status {
	p.t.Helper()
	return AdminJSON[api.Status](p, "/status")
}

// Explain returns what the sidecar would do with a call to address, and makes it subscribe.
func (p *Pod) Explain(address string) api.Explanation {
	p.t.Helper()
	return AdminJSON[api.Explanation](p, "/explain?addr="+url.QueryEscape(address))
}

// AwaitCluster waits until check accepts the sidecar's view of address, which must have one cluster.
func (p *Pod) AwaitCluster(address string, check func(api.Cluster) error) {
	p.t.Helper()
	Eventually(p.t, func() error {
		explanation := p.Explain(address)
		if len(explanation.Destination.Clusters) != 1 {
			return fmt.Errorf("%s does not have one cluster for %s: %s", p.Name, address, explanation.Verdict)
		}
		return check(explanation.Destination.Clusters[0])
	})
}

// AwaitBackends waits until the sidecar knows just these backends for address.
func (p *Pod) AwaitBackends(address string, backends ...*Pod) {
	p.t.Helper()
	p.AwaitCluster(address, func(cluster api.Cluster) error {
		known := func(pod *Pod) bool {
			return slices.ContainsFunc(cluster.Backends, func(b api.Backend) bool { return slices.Contains(pod.IPs, b.Address.Addr()) })
		}
		if len(cluster.Backends) != len(backends) || slices.ContainsFunc(backends, func(pod *Pod) bool { return !known(pod) }) {
			return fmt.Errorf("%s has other backends for %s: %+v", p.Name, address, cluster.Backends)
		}
		return nil
	})
}

// AwaitSetting waits until the sidecar applies a call setting, such as "window", to address.
func (p *Pod) AwaitSetting(address, name, value string) {
	p.t.Helper()
	p.AwaitCluster(address, func(cluster api.Cluster) error { return hasSetting(cluster.Settings, name, value) })
}

// AwaitReceiving waits until the sidecar applies a receiving setting, such as "mtls".
func (p *Pod) AwaitReceiving(name, value string) {
	p.t.Helper()
	Eventually(p.t, func() error { return hasSetting(AdminJSON[api.Config](p, "/config").Receiving, name, value) })
}

func hasSetting(settings []api.Setting, name, value string) error {
	if !slices.ContainsFunc(settings, func(s api.Setting) bool { return s.Name == name && s.Value == value }) {
		return fmt.Errorf("%s is not %q in %+v", name, value, settings)
	}
	return nil
}

// Metrics holds one scrape: each series, as written, with its value.
type Metrics map[string]float64

// Metrics scrapes the sidecar.
func (p *Pod) Metrics() Metrics {
	p.t.Helper()
	return scrape(p.t, p.Netns, lab.AdminURL+"/metrics")
}

func scrape(t testing.TB, from *lab.Netns, url string) Metrics {
	t.Helper()
	body, err := from.Fetch(Context(t), url)
	Must(t, err)
	metrics := Metrics{}
	for line := range strings.Lines(string(body)) {
		if space := strings.LastIndexByte(line, ' '); space > 0 && line[0] != '#' {
			metrics[line[:space]], err = strconv.ParseFloat(strings.TrimSpace(line[space:]), 64)
			Must(t, err)
		}
	}
	return metrics
}

// Sum adds up a metric's series that have all the labels, each given as `reason="timeout"`.
func (m Metrics) Sum(name string, labels ...string) (sum float64) {
	for series, value := range m {
		metric, has, _ := strings.Cut(series, "{")
		lacks := func(label string) bool { return !strings.Contains(","+has, ","+label) }
		if metric == name && !slices.ContainsFunc(labels, lacks) {
			sum += value
		}
	}
	return sum
}
