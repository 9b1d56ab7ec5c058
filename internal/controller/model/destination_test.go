package model_test

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/controller/model"
	. "github.com/outrigger-mesh/outrigger/internal/controller/model/modeltest"
)

func destination(m *model.Model, address string) (d model.Destination) {
	m.Read(func(v *model.View) { d = v.Destination(netip.MustParseAddrPort(address)) })
	return d
}

func TestWhatOwnsAnAddress(t *testing.T) {
	m := Cluster(t, `
kind: Service
metadata: {name: web}
spec:
  type: LoadBalancer
  clusterIPs: [10.96.0.1, "fd00:96::1"]
  externalIPs: [192.0.2.1, 10.244.0.1]
  ports: [{port: 80, nodePort: 30080}, {name: dns, port: 53, protocol: UDP}]
status: {loadBalancer: {ingress: [{ip: 192.0.2.2}, {ip: 192.0.2.3, ipMode: VIP}, {ip: 192.0.2.4, ipMode: Proxy}, {hostname: lb.example}]}}`,
		`{kind: Service, metadata: {name: a-thief}, spec: {clusterIP: 10.96.0.2, externalIPs: [10.96.0.1], ports: [{port: 80}]}}`,
		`{kind: Service, metadata: {name: alias}, spec: {type: ExternalName, externalName: example.com, externalIPs: [192.0.2.9], ports: [{port: 80}]}}`,
		`{kind: Service, metadata: {name: foreign, labels: {service.kubernetes.io/service-proxy-name: x}}, spec: {clusterIP: 10.96.0.3, ports: [{port: 80}]}}`,
		`{kind: Node, metadata: {name: n}, status: {addresses: [{type: InternalIP, address: 172.18.0.2}, {type: Hostname, address: n}]}}`,
		Pod(1), Unready(Pod(2)), Edit(Pod(3), "Running", "Succeeded"),
		`{kind: Pod, metadata: {name: agent}, spec: {hostNetwork: true}, status: {podIP: 172.18.0.2}}`,
		`{kind: Pod, metadata: {name: bare, namespace: shop}, status: {podIPs: [{ip: 10.244.0.9}, {ip: "fd00:244::9"}]}}`)
	const web, unowned = "default/web:80", ""
	for address, want := range map[string]string{
		"10.96.0.1:80": web, "[fd00:96::1]:80": web, "192.0.2.1:80": web, "192.0.2.2:80": web, "192.0.2.3:80": web,
		"172.18.0.2:30080": web, "10.244.0.1:80": web,
		"10.244.0.1:81": "default/web", "10.244.0.2:1": "default/web", "10.244.0.9:1": "shop/bare", "[fd00:244::9]:1": "shop/bare",
		"10.96.0.1:81": unowned, "10.96.0.1:53": unowned, "192.0.2.4:80": unowned, "192.0.2.9:80": unowned, "10.96.0.3:80": unowned,
		"10.244.0.3:80": unowned, "172.18.0.2:80": unowned, "192.0.2.99:30080": unowned,
	} {
		if got := destination(m, address); got.Name != want || (got.Kind == mesh.Unowned) != (want == unowned) {
			t.Errorf("%s is %+v, want %q", address, got, want)
		}
	}
	if byNodePort, byClusterIP := destination(m, "172.18.0.2:30080").Pool, destination(m, "10.96.0.1:80").Pool; byNodePort != byClusterIP {
		t.Errorf("the NodePort leads to %+v and the ClusterIP to %+v", byNodePort, byClusterIP)
	}
}

func TestInternalTrafficPolicyGovernsTheClusterIPAlone(t *testing.T) {
	m := Cluster(t, Edit(Web, "spec: {", "spec: {internalTrafficPolicy: Local, externalTrafficPolicy: Local, externalIPs: [192.0.2.1], "))
	for address, want := range map[string]bool{"10.96.0.1:80": true, "192.0.2.1:80": false} {
		pool := destination(m, address).Pool
		m.Read(func(v *model.View) {
			if traffic, _ := v.Traffic(pool); traffic.NodeLocal != want {
				t.Errorf("%s: NodeLocal is %v", address, traffic.NodeLocal)
			}
		})
	}
}

func TestTrafficFollowsTheSpec(t *testing.T) {
	for service, want := range map[string]model.Traffic{
		Web: {},
		Edit(Web, "spec: {", "spec: {sessionAffinity: ClientIP, "):                                                         {AffinitySeconds: 10800},
		Edit(Web, "spec: {", "spec: {sessionAffinity: ClientIP, sessionAffinityConfig: {clientIP: {timeoutSeconds: 7}}, "): {AffinitySeconds: 7},
		Edit(Web, "spec: {", "spec: {trafficDistribution: PreferClose, "):                                                  {PreferZone: true},
		Edit(Web, "spec: {", "spec: {trafficDistribution: PreferSameZone, "):                                               {PreferZone: true},
		Edit(Web, "spec: {", "spec: {trafficDistribution: PreferSameNode, "):                                               {PreferNode: true, PreferZone: true},
		Edit(Web, "{name: web", "{name: web, annotations: {service.kubernetes.io/topology-mode: Auto}"):                    {SpreadByZone: true},
	} {
		Cluster(t, service).Read(func(v *model.View) {
			if got, _ := v.Traffic(webPool); got != want {
				t.Errorf("%s: got %+v, want %+v", service, got, want)
			}
		})
	}
}

func TestProtocolComesFromAppProtocolThenName(t *testing.T) {
	for port, want := range map[string]mesh.Protocol{
		"name: http": mesh.HTTP, "name: grpc-api": mesh.HTTP, "name: web": mesh.Undeclared, "name: httpd": mesh.Undeclared,
		"name: https": mesh.TCP, "name: grpc-tls": mesh.TCP, "name: tcp-http": mesh.TCP, "name: redis": mesh.TCP,
		"name: http, appProtocol: tcp": mesh.TCP, "name: tcp, appProtocol: kubernetes.io/h2c": mesh.HTTP,
		"appProtocol: HTTP": mesh.HTTP, "appProtocol: kubernetes.io/wss": mesh.TCP, "name: http, appProtocol: example.com/own": mesh.HTTP,
	} {
		if got := destination(Cluster(t, Edit(Web, "name: http", port)), "10.96.0.1:80").Protocol; got != want {
			t.Errorf("%s: got protocol %d, want %d", port, got, want)
		}
	}
}

func TestNamesLeadToServicesThroughAliases(t *testing.T) {
	alias := func(name, target string) string {
		return fmt.Sprintf(`{kind: Service, metadata: {name: %s}, spec: {type: ExternalName, externalName: %s}}`, name, target)
	}
	m := Cluster(t, Web, alias("old", "web.default.svc.cluster.local."), alias("loop", "loop.default.svc.cluster.local"), alias("outside", "web.default"))
	for host, want := range map[string]bool{
		"web.default.svc.cluster.local": true, "Web.default.svc.cluster.local.": true, "web.default.svc": true, "web.default": true,
		"old.default": true, "loop.default": false, "outside.default": false, "web": false, "web.default.example.com": false,
	} {
		m.Read(func(v *model.View) {
			if got, ok := v.Named(host, "cluster.local", 80); ok != want || (ok && got.Pool != webPool) {
				t.Errorf("%s: got %+v, %v", host, got, ok)
			}
		})
	}
}

func TestAReusedAddressBelongsToTheNewPod(t *testing.T) {
	created := func(pod, day string) string {
		return Edit(pod, "metadata: {", "metadata: {creationTimestamp: 2026-01-"+day+"T00:00:00Z, ")
	}
	reuser := Edit(Pod(2), "10.244.0.2", "10.244.0.1")
	for _, pods := range [][]string{{Terminating(Pod(1)), reuser}, {created(Pod(1), "01"), created(reuser, "02")}} {
		Cluster(t, pods...).Read(func(v *model.View) {
			if got, _ := v.PodEndpoint(netip.MustParseAddrPort("10.244.0.1:80")); got.UID != "uid-2" {
				t.Errorf("the address belongs to %q", got.UID)
			}
		})
	}
}

func TestARemovalIsRememberedForAWhile(t *testing.T) {
	now := time.Now()
	m := model.New(model.Options{Now: func() time.Time { return now }})
	if destination(m, "10.96.0.1:80").ConfirmedRemoval {
		t.Error("an address that was never seen counts as removed")
	}
	Set(t, m, Web)
	Set(t, m)
	now = now.Add(model.RemovalMemory - time.Second)
	m.Expire()
	if !destination(m, "10.96.0.1:80").ConfirmedRemoval {
		t.Error("the removal is not remembered")
	}
	now = now.Add(time.Second)
	m.Expire()
	if destination(m, "10.96.0.1:80").ConfirmedRemoval {
		t.Error("the removal is never forgotten")
	}
}

func TestAMeshedCallerScrapesASidecarInPlaintext(t *testing.T) {
	Cluster(t, Pod(1)).Read(func(v *model.View) {
		for address, meshed := range map[string]bool{"10.244.0.1:15021": false, "10.244.0.1:15020": true} {
			if got, found := v.PodEndpoint(netip.MustParseAddrPort(address)); !found || (got.Identity != "") != meshed {
				t.Errorf("%s is %+v", address, got)
			}
		}
	})
}
