package model

import (
	"net/netip"
	"slices"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
)

const kindEmptyService Kind = "empty Service"

// emptyService exists for as long as a Service has an address with no endpoint behind it. Every sidecar in the
// namespace is told of it. It is an object of its own so that their answers depend on it alone, and not on
// every slice and pod in the namespace.
type emptyService struct {
	identified
	addresses []netip.AddrPort
}

func emptyServicesKey(namespace string) Key { return Key{index: byEmptiness, scope: namespace} }

func (e *emptyService) keys() []Key { return []Key{emptyServicesKey(e.id.Namespace)} }

// emptyServices returns the addresses for mesh.Self.EmptyServices, in the order of their Services' names.
func (v *View) emptyServices(namespace string) (addresses []netip.AddrPort) {
	for _, empty := range find[*emptyService](v, emptyServicesKey(namespace)) {
		addresses = append(addresses, empty.addresses...)
		if len(addresses) >= mesh.MaxEmptyServices {
			return addresses[:mesh.MaxEmptyServices]
		}
	}
	return addresses
}

// noteEmptinessInput records which Services may have gained their first endpoint or lost their last, now that
// object has come or gone. Looking is left to updateEmptyServices, so that a burst of updates costs one look.
func (m *Model) noteEmptinessInput(object Object) {
	switch object := object.(type) {
	case *Service:
		m.maybeEmptied[object.id] = struct{}{}
	case *Slice:
		m.maybeEmptied[ID{KindService, object.id.Namespace, object.service}] = struct{}{}
	case *Route:
		for _, parent := range object.Parents {
			m.maybeEmptied[serviceID(parent.Service)] = struct{}{}
		}
	case *Pod:
		for name, value := range object.labels {
			for _, service := range m.indexed[labelKey(bySelector, object.id.Namespace, name, value)] {
				m.maybeEmptied[service.ID()] = struct{}{}
			}
		}
	}
}

func (m *Model) updateEmptyServices() {
	for id := range m.maybeEmptied {
		delete(m.maybeEmptied, id)
		derived := ID{kindEmptyService, id.Namespace, id.Name}
		if addresses := (&View{model: m}).emptyAddresses(id); len(addresses) > 0 {
			m.set(derived, &emptyService{identified{derived}, addresses})
		} else {
			m.set(derived, nil)
		}
	}
}

// emptyAddresses returns those of a Service's addresses to which a connection should be refused. A Service
// whose requests the sidecar can send elsewhere, or answer itself, must return none.
func (v *View) emptyAddresses(id ID) (addresses []netip.AddrPort) {
	service := get[*Service](v, id)
	if service == nil || service.hasFallback() {
		return nil
	}
	for _, ip := range service.clusterIPs {
		if v.mayHaveEndpoints(service, FamilyOf(ip)) {
			continue
		}
		for _, port := range service.ports {
			// Only the Service's own namespace is told, so consumer routes do not count.
			if len(v.Governing(id.Namespace, Pool{Namespace: id.Namespace, Service: id.Name, Port: port.port})) == 0 {
				addresses = append(addresses, netip.AddrPortFrom(ip, port.port))
			}
		}
	}
	return addresses
}

func (s *Service) hasFallback() bool {
	fallback, err := policy.ParseFallback(s.annotations[policy.Prefix+"fallback"])
	return err == nil && fallback.Name != ""
}

// mayHaveEndpoints is a cheaper question than Members, and errs towards true. It counts ready pods that no slice
// lists, since their endpoints are held for a while if the slices have been lost.
func (v *View) mayHaveEndpoints(service *Service, family Family) bool {
	serves := func(l listing) bool { return l.state != unready && FamilyOf(l.address) == family }
	for _, slice := range find[*Slice](v, Key{index: byService, scope: service.id.Namespace, name: service.id.Name}) {
		if slices.ContainsFunc(slice.endpoints, serves) {
			return true
		}
	}
	return slices.ContainsFunc(v.selected(service), func(pod *Pod) bool {
		inFamily := slices.ContainsFunc(pod.addresses, func(a netip.Addr) bool { return FamilyOf(a) == family })
		return inFamily && !pod.finished && (pod.ready || service.publishUnready)
	})
}
