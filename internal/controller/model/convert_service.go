package model

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/kube/gateway"
	"github.com/outrigger-mesh/outrigger/internal/kube/ports"
)

const (
	sliceController = "endpointslice-controller.k8s.io"
	// preferClose is the older name of PreferSameZone.
	preferClose = "PreferClose"
)

func (c *converter) service(source *corev1.Service) *Service {
	spec := &source.Spec
	service := &Service{identified: namespaced(KindService, &source.ObjectMeta), forRoutes: gateway.NewService(source)}
	checkChoice(c, "spec.type", spec.Type,
		corev1.ServiceTypeClusterIP, corev1.ServiceTypeNodePort, corev1.ServiceTypeLoadBalancer, corev1.ServiceTypeExternalName)
	checkChoice(c, "spec.sessionAffinity", spec.SessionAffinity, corev1.ServiceAffinityNone, corev1.ServiceAffinityClientIP)
	checkChoice(c, "spec.internalTrafficPolicy", valueOr(spec.InternalTrafficPolicy, ""),
		corev1.ServiceInternalTrafficPolicyCluster, corev1.ServiceInternalTrafficPolicyLocal)
	checkChoice(c, "spec.trafficDistribution", valueOr(spec.TrafficDistribution, ""),
		corev1.ServiceTrafficDistributionPreferSameZone, corev1.ServiceTrafficDistributionPreferSameNode, preferClose)
	if spec.Type == corev1.ServiceTypeExternalName {
		service.alias = strings.TrimSuffix(spec.ExternalName, ".")
		return service
	}
	if _, foreign := source.Labels[ports.ProxyNameLabel]; foreign {
		for _, text := range append([]string{spec.ClusterIP}, spec.ClusterIPs...) {
			if address, err := netip.ParseAddr(text); err == nil && !slices.Contains(service.otherProxyIPs, address) {
				service.otherProxyIPs = append(service.otherProxyIPs, address)
			}
		}
		return service
	}
	service.annotations = policy.Select(source.Annotations)
	service.selector = spec.Selector
	service.publishUnready = spec.PublishNotReadyAddresses
	service.traffic = trafficOf(source)
	service.ports = c.servicePorts(spec.Ports)

	headless := spec.ClusterIP == corev1.ClusterIPNone || (len(spec.ClusterIPs) > 0 && spec.ClusterIPs[0] == corev1.ClusterIPNone)
	if !headless {
		if len(spec.Ports) == 0 {
			c.reject("spec.ports", "the Service has no ports")
		}
		c.serviceAddresses(service, source)
	}
	if len(service.clusterIPs) > 0 {
		service.primary = FamilyOf(service.clusterIPs[0])
	} else if len(spec.IPFamilies) > 0 && spec.IPFamilies[0] == corev1.IPv6Protocol {
		service.primary = IPv6
	}
	return service
}

func (c *converter) serviceAddresses(service *Service, source *corev1.Service) {
	if source.Spec.ClusterIP != "" {
		service.clusterIPs = c.appendAddress(nil, "spec.clusterIP", source.Spec.ClusterIP)
	}
	for i, text := range source.Spec.ClusterIPs {
		service.clusterIPs = c.appendAddress(service.clusterIPs, item("spec.clusterIPs", i), text)
	}
	for i, text := range source.Spec.ExternalIPs {
		service.externalIPs = c.appendAddress(service.externalIPs, item("spec.externalIPs", i), text)
	}
	for i, ingress := range source.Status.LoadBalancer.Ingress {
		// A load balancer in Proxy mode must see the traffic: it may end TLS or add the PROXY protocol.
		if ingress.IP != "" && valueOr(ingress.IPMode, corev1.LoadBalancerIPModeVIP) == corev1.LoadBalancerIPModeVIP {
			service.externalIPs = c.appendAddress(service.externalIPs, item("status.loadBalancer.ingress", i), ingress.IP)
		}
	}
}

func (c *converter) servicePorts(sources []corev1.ServicePort) []servicePort {
	var converted []servicePort
	for i, source := range sources {
		path := item("spec.ports", i)
		if !c.isTCP(path, source.Protocol) {
			continue
		}
		port := servicePort{
			name:     source.Name,
			port:     c.port(path+".port", source.Port),
			declared: ports.OnService(valueOr(source.AppProtocol, ""), source.Name),
		}
		if source.NodePort != 0 {
			port.nodePort = c.port(path+".nodePort", source.NodePort)
		}
		target := source.TargetPort
		if number, err := strconv.ParseInt(target.StrVal, 10, 32); err == nil {
			target = intstr.FromInt32(int32(number))
		}
		switch {
		case target.StrVal != "":
			port.targetName = target.StrVal
			if len(validation.IsDNS1123Label(target.StrVal)) > 0 {
				c.reject(path+".targetPort", "%q is neither a port's number nor its name", target.StrVal)
			}
		case target.IntVal != 0:
			port.target = c.port(path+".targetPort", target.IntVal)
		default:
			port.target = port.port
		}
		converted = append(converted, port)
	}
	return converted
}

func trafficOf(source *corev1.Service) Traffic {
	spec := &source.Spec
	traffic := Traffic{NodeLocal: valueOr(spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal}
	if spec.SessionAffinity == corev1.ServiceAffinityClientIP {
		seconds := corev1.DefaultClientIPServiceAffinitySeconds
		if config := spec.SessionAffinityConfig; config != nil && config.ClientIP != nil {
			seconds = valueOr(config.ClientIP.TimeoutSeconds, seconds)
		}
		traffic.AffinitySeconds = int(seconds)
	}
	// As in Kubernetes, the annotations win over the field.
	mode := cmp.Or(source.Annotations[corev1.DeprecatedAnnotationTopologyAwareHints], source.Annotations[corev1.AnnotationTopologyMode])
	if strings.EqualFold(mode, "auto") {
		traffic.SpreadByZone = true
		return traffic
	}
	switch valueOr(spec.TrafficDistribution, "") {
	case corev1.ServiceTrafficDistributionPreferSameNode:
		traffic.PreferNode, traffic.PreferZone = true, true
	case corev1.ServiceTrafficDistributionPreferSameZone, preferClose:
		traffic.PreferZone = true
	}
	return traffic
}

func (c *converter) slice(source *discoveryv1.EndpointSlice) *Slice {
	slice := &Slice{
		identified: namespaced(KindEndpointSlice, &source.ObjectMeta),
		service:    source.Labels[discoveryv1.LabelServiceName],
		fromPods:   !c.fromManifests && source.Labels[discoveryv1.LabelManagedBy] == sliceController,
	}
	if c.fromManifests && slice.service == "" {
		slice.service = source.Name
	}
	if source.AddressType == discoveryv1.AddressTypeFQDN {
		return slice
	}
	for i, port := range source.Ports {
		if port.Port != nil && c.isTCP(item("ports", i), valueOr(port.Protocol, "")) {
			name := valueOr(port.Name, "")
			number := c.port(item("ports", i)+".port", *port.Port)
			slice.ports = append(slice.ports, namedPort{name, number, ports.OnService(valueOr(port.AppProtocol, ""), name)})
		}
	}
	for i, endpoint := range source.Endpoints {
		path := item("endpoints", i) + ".addresses"
		if len(endpoint.Addresses) == 0 {
			c.reject(path, "the endpoint has no address")
			continue
		}
		// Kubernetes gives no meaning to addresses after the first.
		for _, address := range c.appendAddress(nil, path, endpoint.Addresses[0]) {
			listed := listing{
				address: address,
				state:   c.stateOf(endpoint.Conditions),
				node:    valueOr(endpoint.NodeName, ""),
				zone:    valueOr(endpoint.Zone, ""),
			}
			if ref := endpoint.TargetRef; ref != nil && ref.Name != "" && cmp.Or(ref.Kind, string(KindPod)) == string(KindPod) {
				listed.pod = ID{KindPod, cmp.Or(ref.Namespace, source.Namespace, metav1.NamespaceDefault), ref.Name}
				listed.uid = string(ref.UID)
			}
			slice.endpoints = append(slice.endpoints, listed)
		}
	}
	return slice
}

func (c *converter) stateOf(conditions discoveryv1.EndpointConditions) state {
	terminating := valueOr(conditions.Terminating, false)
	serving := valueOr(conditions.Serving, true)
	switch {
	case valueOr(conditions.Ready, !c.fromManifests || (serving && !terminating)):
		return ready
	case terminating && serving:
		return draining
	default:
		return unready
	}
}
