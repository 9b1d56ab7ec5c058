package admin

import (
	"fmt"
	"slices"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
)

// backendAnnotations checks those of the other Services that a destination's routes lead to.
func (d *diagnosis) backendAnnotations(config *mesh.Destination) {
	checked := map[string]bool{config.Name: true}
	for _, host := range config.Hosts {
		for _, route := range host.Routes {
			for _, target := range route.Targets {
				if service := target.Cluster.Service; !checked[service] {
					checked[service] = true
					for _, problem := range annotationProblems(policy.OnService, target.Cluster.Annotations) {
						d.badAnnotation(service, problem)
					}
				}
			}
		}
	}
}

// invalidBackends makes one finding for each rule that has any, though a rule may have several routes.
func (d *diagnosis) invalidBackends(view api.Destination) {
	var said []string
	for _, route := range view.Routes {
		for _, target := range route.Targets {
			if target.Invalid == "" {
				continue
			}
			message := fmt.Sprintf("Of the calls that match rule %s of %s %s, %.3g%% fail with invalid-backend: %s",
				route.Rule, route.Kind, route.Route, 100*target.Share, target.Invalid)
			if !slices.Contains(said, message) {
				said = append(said, message)
				d.add(api.Error, api.InvalidBackend, view.Name, message, advice[failure.InvalidBackend])
			}
		}
	}
}

// noEndpoints says what follows from a cluster's having none, which depends on what the destination uses it for.
func (d *diagnosis) noEndpoints(subject string, view api.Destination, c api.Cluster) {
	var called, standsIn, onlyTCP bool
	for _, route := range view.Routes {
		for _, target := range route.Targets {
			if _, inUse := fallbackInUse(view, target); inUse && target.Cluster == c.Name {
				return // fallbacks has a finding for it
			}
			called = called || target.Cluster == c.Name && route.Match != notHTTP
			onlyTCP = onlyTCP || target.Cluster == c.Name
			standsIn = standsIn || target.Fallback == c.Name
		}
	}
	switch {
	case called && len(c.Backends) > 0:
		d.add(api.Error, api.NoEndpoints, subject,
			fmt.Sprintf("Its %d endpoints are all unready or set aside, and panic-threshold is off, so calls fail with no-endpoints.", len(c.Backends)),
			advice[failure.NoEndpoints])
	case called:
		d.add(api.Error, api.NoEndpoints, subject, "It has no endpoints that this pod may use, so calls fail with no-endpoints.", advice[failure.NoEndpoints])
	case standsIn:
		d.add(api.Warning, api.NoEndpoints, subject, "This fallback does not exist or has no endpoints, so it could take no calls.", advice[failure.NoEndpoints])
	case onlyTCP:
		// A Service that exists only to be the parent of rules often selects no pods.
	default:
		d.add(api.Warning, api.NoEndpoints, subject, "This mirror has no endpoints, so its copies are lost.", advice[failure.NoEndpoints])
	}
}

func (d *diagnosis) fallbacks(view api.Destination) {
	var said []string
	for _, route := range view.Routes {
		for _, target := range route.Targets {
			if fallback, inUse := fallbackInUse(view, target); inUse && !slices.Contains(said, target.Cluster) {
				said = append(said, target.Cluster)
				d.add(api.Warning, api.FallingBack, view.Name,
					fmt.Sprintf("%s has no usable backend, so its calls go to its fallback, %s.", targetName(target), clusterName(fallback)),
					advice[failure.NoEndpoints])
			}
		}
	}
}
