package xdswire

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/contract/xdswire/metadatapb"
	"github.com/outrigger-mesh/outrigger/lb"
)

// SelfMetadata encodes the metadata of the listener named by SelfName. Caller.ID is not sent: it is the UID.
func SelfMetadata(self *mesh.Self) *corev3.Metadata {
	f := fields{}
	f.setText("pod", self.Pod)
	f.setText("uid", self.UID)
	f.setText("node", self.Node)
	f.setText("identity", self.Identity)
	f.setFlag("terminating", self.Terminating)
	ofNamespace, ofPod, changed := policy.ForOlderSidecars(self.NamespaceAnnotations, self.PodAnnotations, self.Labels)
	f.setAnnotations("pod_annotations", ofPod)
	f.setAnnotations("namespace_annotations", ofNamespace)

	f.setText("workload", self.Caller.Workload)
	f.setCount("index", self.Caller.Index)
	f.setCount("replicas", self.Caller.Replicas)
	f.setText("zone", self.Caller.Zone)
	zones := fields{}
	for zone, replicas := range self.Caller.ZoneReplicas {
		zones.setCount(zone, replicas)
	}
	f.setNested("zone_replicas", zones)

	ports := fields{}
	var mixedPorts []uint32
	for port, protocol := range self.Ports {
		if protocol == mesh.Mixed {
			protocol, mixedPorts = mesh.HTTP, append(mixedPorts, uint32(port))
		}
		ports.setText(strconv.Itoa(int(port)), protocolNames[protocol])
	}
	f.setNested("ports", ports)
	f.setTexts("services", self.Services)

	ranges := make([]string, len(self.ClusterRanges))
	for i, prefix := range self.ClusterRanges {
		ranges[i] = prefix.String()
	}
	f.setTexts("cluster_ranges", ranges)

	typed := &metadatapb.Self{}
	typed.MixedPorts = slices.Sorted(slices.Values(mixedPorts))
	for _, port := range self.HTTP2Ports {
		typed.Http2Ports = append(typed.Http2Ports, uint32(port))
	}
	for _, address := range self.EmptyServices {
		typed.EmptyServices = append(typed.EmptyServices, address.String())
	}
	if self.Labels != nil {
		typed.Labels = &metadatapb.Labels{Values: self.Labels}
	}
	if changed {
		typed.Written = &metadatapb.Annotations{Pod: self.PodAnnotations, Namespace: self.NamespaceAnnotations}
	}
	return withTyped(f.metadata(), typed)
}

// DecodeSelf is the inverse of SelfMetadata.
func DecodeSelf(metadata *corev3.Metadata) (*mesh.Self, error) {
	f, _ := fieldsOf(metadata)
	self := &mesh.Self{
		Pod:                  f.text("pod"),
		UID:                  f.text("uid"),
		Node:                 f.text("node"),
		Identity:             f.text("identity"),
		Terminating:          f.flag("terminating"),
		PodAnnotations:       f.annotations("pod_annotations"),
		NamespaceAnnotations: f.annotations("namespace_annotations"),
		Services:             f.texts("services"),
		Ports:                map[uint16]mesh.Protocol{},
	}
	if self.Pod == "" || self.UID == "" {
		return nil, errors.New("the metadata names no pod")
	}
	var err error
	if self.Caller, err = decodeCaller(f); err != nil {
		return nil, err
	}
	ports := f.nested("ports")
	for text := range ports {
		port, err := strconv.ParseUint(text, 10, 16)
		if err != nil {
			return nil, fmt.Errorf("%q is not a port", text)
		}
		self.Ports[uint16(port)], _ = named(protocolNames, ports.text(text))
	}
	for _, text := range f.texts("cluster_ranges") {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return nil, fmt.Errorf("cluster range: %w", err)
		}
		self.ClusterRanges = append(self.ClusterRanges, prefix)
	}

	typed := &metadatapb.Self{}
	if err := readTyped(metadata, typed); err != nil {
		return nil, err
	}
	for _, port := range typed.GetHttp2Ports() {
		self.HTTP2Ports = append(self.HTTP2Ports, uint16(port))
	}
	for _, port := range typed.GetMixedPorts() {
		if self.Ports[uint16(port)] == mesh.HTTP {
			self.Ports[uint16(port)] = mesh.Mixed
		}
	}
	if labels := typed.GetLabels(); labels != nil {
		self.Labels = map[string]string{}
		maps.Copy(self.Labels, labels.GetValues())
	}
	if written := typed.GetWritten(); written != nil {
		self.PodAnnotations, self.NamespaceAnnotations = written.GetPod(), written.GetNamespace()
	}
	for _, text := range typed.GetEmptyServices() {
		address, err := netip.ParseAddrPort(text)
		if err != nil {
			return nil, fmt.Errorf("empty Service: %w", err)
		}
		self.EmptyServices = append(self.EmptyServices, address)
	}
	return self, nil
}

func decodeCaller(f fields) (lb.Caller, error) {
	caller := lb.Caller{
		ID:       f.text("uid"),
		Workload: f.text("workload"),
		Index:    f.count("index"),
		Replicas: f.count("replicas"),
		Zone:     f.text("zone"),
	}
	if caller.Replicas != 0 && caller.Index >= caller.Replicas {
		return lb.Caller{}, fmt.Errorf("index %d is not among %d replicas", caller.Index, caller.Replicas)
	}
	if zones := f.nested("zone_replicas"); len(zones) != 0 {
		caller.ZoneReplicas = make(map[string]int, len(zones))
		for zone := range zones {
			caller.ZoneReplicas[zone] = zones.count(zone)
		}
	}
	return caller, nil
}
