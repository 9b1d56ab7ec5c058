package check

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// checkCilium looks for socket-level balancing in pods. That replaces a Service's address inside connect(),
// before our redirect, so the sidecar takes every call for one to a pod.
func (c *cluster) checkCilium(ctx context.Context) error {
	// Cilium is not always in kube-system.
	var list corev1.ConfigMapList
	if err := c.get(ctx, "/api/v1/configmaps", map[string]string{"fieldSelector": "metadata.name=cilium-config"}, &list); err != nil {
		return err
	}
	for _, config := range list.Items {
		is := func(key, value string) bool { return strings.EqualFold(config.Data[key], value) }
		// Before Cilium 1.14, a full replacement of kube-proxy was called strict.
		balancesSockets := is("bpf-lb-sock", "true") || is("kube-proxy-replacement", "true") || is("kube-proxy-replacement", "strict")
		if balancesSockets && !is("bpf-lb-sock-hostns-only", "true") {
			c.fail("", fmt.Sprintf("ConfigMap %s/%s: Cilium picks a Service's pod before the sidecar sees the call, so no balancing, call policy or route applies: "+
				"set Cilium's Helm value socketLB.hostNamespaceOnly=true", config.Namespace, config.Name))
		}
	}
	return nil
}
