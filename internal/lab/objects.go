package lab

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
)

const (
	nodeName     = "node"
	templateHash = "7d9c5b6f4"
)

// Annotate sets an annotation, or removes it if value is empty. A key with no
// prefix gets ours.
func Annotate(object *metav1.ObjectMeta, key, value string) {
	if value == "" {
		delete(object.Annotations, fullKey(key))
	} else {
		metav1.SetMetaDataAnnotation(object, fullKey(key), value)
	}
}

func fullKey(key string) string {
	if strings.Contains(key, "/") {
		return key
	}
	return policy.Prefix + key
}

func prefixed(annotations map[string]string) map[string]string {
	full := map[string]string{}
	for key, value := range annotations {
		full[fullKey(key)] = value
	}
	return full
}

func podObject(spec PodSpec, serial int) *corev1.Pod {
	pod := &corev1.Pod{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{
			Name:        spec.Name,
			Namespace:   spec.Namespace,
			UID:         types.UID(fmt.Sprintf("00000000-0000-4000-8000-%012d", serial)),
			Annotations: prefixed(spec.Annotations),
		},
		Spec: corev1.PodSpec{
			NodeName:           nodeName,
			ServiceAccountName: spec.Account,
			Containers:         []corev1.Container{{Name: "app", Image: "app"}},
		},
		Status: corev1.PodStatus{
			Phase:      corev1.PodRunning,
			PodIP:      spec.IPs[0].String(),
			Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
		},
	}
	for _, ip := range spec.IPs {
		pod.Status.PodIPs = append(pod.Status.PodIPs, corev1.PodIP{IP: ip.String()})
	}
	if !spec.Unmeshed {
		Annotate(&pod.ObjectMeta, "status", "injected")
	}
	if spec.Workload != "" {
		owner := spec.Workload + "-" + templateHash
		pod.Labels = map[string]string{"app": spec.Workload, "pod-template-hash": templateHash}
		pod.OwnerReferences = []metav1.OwnerReference{{
			APIVersion: "apps/v1", Kind: "ReplicaSet", Name: owner, UID: types.UID(spec.Namespace + "-" + owner), Controller: new(true),
		}}
	}
	return pod
}

func serviceObject(spec ServiceSpec, ips []netip.Addr) *corev1.Service {
	service := &corev1.Service{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Service"},
		ObjectMeta: metav1.ObjectMeta{Name: spec.Name, Namespace: spec.Namespace, Annotations: prefixed(spec.Annotations)},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeClusterIP, ClusterIP: ips[0].String()},
	}
	for _, ip := range ips {
		service.Spec.ClusterIPs = append(service.Spec.ClusterIPs, ip.String())
		service.Spec.IPFamilies = append(service.Spec.IPFamilies, corev1.IPFamily(addressType(ip)))
	}
	for _, p := range spec.Ports {
		port := corev1.ServicePort{
			Name:       p.Name,
			Protocol:   corev1.ProtocolTCP,
			Port:       int32(p.Port),
			TargetPort: intstr.FromInt32(int32(cmp.Or(p.Target, p.Port))),
		}
		if p.AppProtocol != "" {
			port.AppProtocol = &p.AppProtocol
		}
		service.Spec.Ports = append(service.Spec.Ports, port)
	}
	return service
}

func addressType(ip netip.Addr) discoveryv1.AddressType {
	if ip.Is4() {
		return discoveryv1.AddressTypeIPv4
	}
	return discoveryv1.AddressTypeIPv6
}

// endpointSlice lists the Service's backends in the family of one of its addresses.
func (s *Service) endpointSlice(clusterIP netip.Addr) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{
		TypeMeta: metav1.TypeMeta{APIVersion: "discovery.k8s.io/v1", Kind: "EndpointSlice"},
		ObjectMeta: metav1.ObjectMeta{
			Name:      s.Name + "-" + strings.ToLower(string(addressType(clusterIP))),
			Namespace: s.Namespace,
			Labels:    map[string]string{discoveryv1.LabelServiceName: s.Name},
		},
		AddressType: addressType(clusterIP),
	}
	for _, port := range s.object.Spec.Ports {
		slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{
			Name: &port.Name, Protocol: &port.Protocol, Port: &port.TargetPort.IntVal, AppProtocol: port.AppProtocol,
		})
	}
	for _, backend := range s.backends {
		for _, ip := range backend.IPs {
			if ip.Is4() == clusterIP.Is4() && (backend.Outside || !backend.Unlisted) {
				slice.Endpoints = append(slice.Endpoints, backend.endpoint(ip, s.object.Spec.PublishNotReadyAddresses))
			}
		}
	}
	return slice
}

func (p *Pod) endpoint(ip netip.Addr, alwaysReady bool) discoveryv1.Endpoint {
	serving := slices.ContainsFunc(p.object.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
	terminating := p.object.DeletionTimestamp != nil
	endpoint := discoveryv1.Endpoint{
		Addresses:  []string{ip.String()},
		Conditions: discoveryv1.EndpointConditions{Ready: new(alwaysReady || serving && !terminating), Serving: &serving, Terminating: &terminating},
	}
	if p.Outside {
		return endpoint
	}
	endpoint.NodeName = &p.object.Spec.NodeName
	endpoint.TargetRef = &corev1.ObjectReference{Kind: "Pod", Namespace: p.Namespace, Name: p.Name, UID: p.object.UID}
	if zone, ok := p.object.Labels[corev1.LabelTopologyZone]; ok {
		endpoint.Zone = &zone
	}
	return endpoint
}
