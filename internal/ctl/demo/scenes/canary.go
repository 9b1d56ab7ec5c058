package scenes

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/lab"
	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
)

const (
	canaryCalls = 500
	// weightHeader is set on replies by the route, so that the scene can tell when a new weight is in force.
	weightHeader = "Canary-Weight"
)

var canaryPorts = []lab.Port{{Name: "http", Port: 9004}}

var canaryScene = scene{
	heading:     fmt.Sprintf("A canary beside %d stable pods, %d requests at each step", fewBackends-1, canaryCalls),
	explanation: "kube-proxy gives the canary its share of the pods. The sidecar gives it the weight in an HTTPRoute.",
	measure: func(ctx context.Context, f *fleet) ([]string, error) {
		service, err := f.serve(ctx, fewBackends, lab.ServiceSpec{Name: "shop", Ports: canaryPorts})
		if err != nil {
			return nil, err
		}
		for _, app := range f.apps {
			app.SetDelay(0)
		}
		r := release{
			fleet: f,
			url:   "http://" + service.Addr(),
			// On one connection, kube-proxy would give the canary all or nothing.
			client: &http.Client{Transport: &http.Transport{DialContext: f.callers[0].DialContext, DisableKeepAlives: true}},
		}
		if f.meshed {
			return r.shift(ctx, 0, 10, 50, 100)
		}
		line, err := r.measure(ctx, "no weights")
		return []string{line}, err
	},
}

// A release is a Service whose first pod is the canary.
type release struct {
	*fleet
	url    string
	client *http.Client
}

// shift gives the canary each weight in turn, and returns a line for each.
func (r release) shift(ctx context.Context, weights ...int) (lines []string, err error) {
	for name, pods := range map[string][]*lab.Pod{"shop-canary": r.backends[:1], "shop-stable": r.backends[1:fewBackends]} {
		if _, err := r.lab.AddService(ctx, lab.ServiceSpec{Name: name, Namespace: r.namespace, Ports: canaryPorts}, pods...); err != nil {
			return nil, err
		}
	}
	for _, weight := range weights {
		if err := r.setWeight(ctx, weight); err != nil {
			return nil, err
		}
		line, err := r.measure(ctx, fmt.Sprintf("weight %3d", weight))
		if err != nil {
			return nil, err
		}
		lines = append(lines, line)
	}
	return lines, nil
}

// setWeight returns when the caller's sidecar follows the new weight.
func (r release) setWeight(ctx context.Context, weight int) error {
	port := canaryPorts[0].Port
	route := fmt.Appendf(nil, `apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop, namespace: %s}
spec:
  parentRefs: [{group: "", kind: Service, name: shop}]
  rules:
  - filters: [{type: ResponseHeaderModifier, responseHeaderModifier: {set: [{name: %s, value: "%d"}]}}]
    backendRefs:
    - {name: shop-stable, port: %d, weight: %d}
    - {name: shop-canary, port: %d, weight: %d}
`, r.namespace, weightHeader, weight, port, 100-weight, port, weight)
	if err := r.lab.WriteManifest(ctx, "shop-route.yaml", route); err != nil {
		return err
	}

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.url, nil)
	if err != nil {
		return err
	}
	// A call that fails ends the wait too, since the demo says at its end that none did.
	var failed error
	waited := lab.Poll(ctx, func() error {
		response, err := r.client.Do(request)
		if err != nil {
			failed = err
			return nil
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			failed = fmt.Errorf("a call got %s while the weight changed to %d", response.Status, weight)
			return nil
		}
		if response.Header.Get(weightHeader) != strconv.Itoa(weight) {
			return fmt.Errorf("weight %d is not in force", weight)
		}
		return nil
	})
	return errors.Join(failed, waited)
}

func (r release) measure(ctx context.Context, label string) (string, error) {
	t, err := run(ctx, 1, canaryCalls, func(ctx context.Context, _, _ int) (string, error) { return testapp.Get(ctx, r.client, r.url) })
	const marks = 40
	count := t.answers[r.backends[0].Name]
	line := fmt.Sprintf("%s: the canary answered %5.1f%% %s", label, 100*float64(count)/canaryCalls, strings.Repeat("#", count*marks/canaryCalls))
	return strings.TrimSpace(line), err
}
