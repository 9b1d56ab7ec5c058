package model_test

import (
	"testing"

	. "github.com/outrigger-mesh/outrigger/internal/controller/model/modeltest"
)

func TestAddressesThatAreKnownToBeNoPod(t *testing.T) {
	m := Cluster(t,
		`{kind: Service, metadata: {name: web}, spec: {clusterIP: 10.96.0.1, ports: [{port: 80}]}}`,
		`{kind: Service, metadata: {name: other, labels: {service.kubernetes.io/service-proxy-name: x}}, spec: {clusterIP: 10.96.0.3, ports: [{port: 80}]}}`,
		`{kind: Node, metadata: {name: n}, status: {addresses: [{type: InternalIP, address: 10.0.0.2}]}}`,
		`{kind: EndpointSlice, metadata: {name: db}, addressType: IPv4, endpoints: [
			{addresses: [10.0.0.5]}, {addresses: [10.0.0.6]}, {addresses: [10.0.0.7], targetRef: {kind: Pod, name: late}}]}`,
		`{kind: EndpointSlice, metadata: {name: web}, addressType: IPv4, endpoints: [{addresses: [10.0.0.6], targetRef: {kind: Pod, name: new}}]}`)
	for address, want := range map[string]bool{
		"10.96.0.3:80": true, "10.0.0.2:10250": true, "10.0.0.5:5432": true,
		"10.96.0.1:81": false, "10.0.0.6:80": false, "10.0.0.7:80": false, "10.0.0.8:80": false,
	} {
		if got := destination(m, address).Unmanaged; got != want {
			t.Errorf("%s: unmanaged is %v", address, got)
		}
	}
}
