package check

import "testing"

func TestCiliumThatBalancesInsidePodsIsAnError(t *testing.T) {
	for data, hides := range map[string]bool{
		`{"kube-proxy-replacement":"true","bpf-lb-sock":"false"}`:            true,
		`{"kube-proxy-replacement":"strict"}`:                                true,
		`{"kube-proxy-replacement":"false","bpf-lb-sock":"true"}`:            true,
		`{"kube-proxy-replacement":"true","bpf-lb-sock-hostns-only":"true"}`: false,
		`{"kube-proxy-replacement":"false","bpf-lb-sock":"false"}`:           false,
	} {
		args := []string{standIn(t, map[string]string{
			"outrigger":  installed,
			"configmaps": `{"items":[{"metadata":{"name":"cilium-config","namespace":"cilium"},"data":` + data + `}]}`,
		})}
		if !hides {
			expect(t, args, "", 0, "0 objects checked: 0 errors, 0 warnings")
			continue
		}
		expect(t, args, "", 1,
			"error: ConfigMap cilium/cilium-config: Cilium picks a Service's pod before the sidecar sees the call, so no balancing, call policy or route applies: "+
				"set Cilium's Helm value socketLB.hostNamespaceOnly=true",
			"0 objects checked: 1 error")
	}
}
