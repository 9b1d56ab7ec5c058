package main

import (
	"context"
	"fmt"
	"net/url"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/lab"
)

const (
	routeRules = 100
	// rulesInRoute is the most that one HTTPRoute may have.
	rulesInRoute = 16
	// routedPath matches only the last rule, which every other precedes.
	routedPath = "/api/v2/orders/1234567/items?page=2"
)

var (
	withRoutes    = contender{"outrigger", fmt.Sprintf("Outrigger, %d rules", routeRules), subject, inClient, addRoutes}
	withoutRoutes = contender{"outrigger", "Outrigger, no route", peer, inClient, addService}
)

// routeMatch returns matches of each common kind in turn, whose paths have many lengths.
func routeMatch(rule int) string {
	name := fmt.Sprint(strings.Repeat("x", rule%13), rule)
	switch {
	case rule == routeRules-1:
		return "{path: {value: /api}}"
	case rule%5 == 0:
		return fmt.Sprintf("{path: {type: Exact, value: /api/v2/%s}}", name)
	case rule%5 == 1:
		return fmt.Sprintf("{path: {value: /api}, headers: [{name: x-tenant, value: %s}]}", name)
	case rule%5 == 2:
		return fmt.Sprintf("{path: {value: /api/v2/orders}, queryParams: [{name: page, value: '%s'}]}", name+"0")
	case rule%5 == 3:
		return fmt.Sprintf("{path: {type: RegularExpression, value: '/api/v2/%s/[0-9]+'}}", name)
	default:
		return fmt.Sprintf("{path: {value: /api/v2/%s}, method: GET}", name)
	}
}

func addRoutes(ctx context.Context, r *rig) error {
	if err := addService(ctx, r); err != nil {
		return err
	}
	var routes strings.Builder
	for rule := range routeRules {
		if rule%rulesInRoute == 0 {
			fmt.Fprintf(&routes, "---\napiVersion: gateway.networking.k8s.io/v1\nkind: HTTPRoute\nmetadata: {name: %s-%d, namespace: default}\n", r.id, rule)
			fmt.Fprintf(&routes, "spec:\n  parentRefs: [{group: '', kind: Service, name: %s}]\n  rules:\n", r.id)
		}
		fmt.Fprintf(&routes, "  - {name: r%d, matches: [%s], backendRefs: [{name: %s, port: 80}]}\n", rule, routeMatch(rule), r.id)
	}
	if err := r.lab.WriteManifest(ctx, r.id+"-routes.yaml", []byte(routes.String())); err != nil {
		return err
	}
	return r.client.Sidecar.Await(ctx, func() error {
		explanation, err := r.client.Fetch(ctx, lab.AdminURL+"/explain?addr="+url.QueryEscape("http://"+r.address+routedPath))
		if err != nil {
			return err
		}
		for rule := range routeRules {
			if !strings.Contains(string(explanation), fmt.Sprintf(`"r%d"`, rule)) {
				return fmt.Errorf("rule %d is not in force: %.500s", rule, explanation)
			}
		}
		if !strings.Contains(string(explanation), fmt.Sprintf("matches rule r%d ", routeRules-1)) {
			return fmt.Errorf("the request does not match the last rule: %.500s", explanation)
		}
		return nil
	})
}
