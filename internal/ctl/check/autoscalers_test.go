package check

import "testing"

func TestAnAutoscalerThatCountsTheSidecarIsAWarning(t *testing.T) {
	expect(t, []string{"-"}, `apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: both}
spec:
  scaleTargetRef: {kind: Deployment, name: web}
  metrics:
  - {type: ContainerResource, containerResource: {name: cpu, container: app}}
  - {type: Resource, resource: {name: memory}}
---
{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: old}, spec: {scaleTargetRef: {kind: Deployment, name: web}}}
---
{kind: HorizontalPodAutoscaler, metadata: {name: elsewhere, namespace: other}, spec: {scaleTargetRef: {kind: Deployment, name: web}}}
---
{kind: HorizontalPodAutoscaler, metadata: {name: unmeshed}, spec: {scaleTargetRef: {kind: Deployment, name: plain}}}
---
{kind: Deployment, metadata: {name: web}, spec: {template: {spec: {containers: [{name: app}]}}}}
---
{kind: Deployment, metadata: {name: plain}, spec: {template: {metadata: {labels: {outrigger.dev/inject: disabled}}, spec: {containers: [{name: app}]}}}}
`, 0,
		"<stdin>:8: warning: HorizontalPodAutoscaler both: it scales Deployment web by the whole pod's memory, which includes the sidecar's, "+
			"and a utilization needs the sidecar to have a request: use a metric of type ContainerResource, with container: app",
		"<stdin>:10: warning: HorizontalPodAutoscaler old: it scales Deployment web by the whole pod's cpu",
		"2 objects checked: 0 errors, 2 warnings")
}

// installed is the reply for the webhook of an installation with nothing wrong.
const installed = `{"webhooks":[{"clientConfig":{"caBundle":"eA=="}}]}`

func TestAutoscalersAreCheckedInACluster(t *testing.T) {
	expect(t, []string{standIn(t, map[string]string{
		"outrigger":   installed,
		"namespaces":  `{"items":[{"metadata":{"name":"shop","labels":{"outrigger.dev/inject":"enabled"}}}]}`,
		"deployments": `{"items":[{"metadata":{"name":"web","namespace":"shop"},"spec":{"template":{"spec":{"containers":[{"name":"app"}]}}}}]}`,
		"horizontalpodautoscalers": `{"items":[{"metadata":{"name":"web","namespace":"shop"},
			"spec":{"scaleTargetRef":{"kind":"Deployment","name":"web"},"metrics":[{"type":"Resource","resource":{"name":"cpu"}}]}}]}`,
	})}, "", 0,
		"warning: HorizontalPodAutoscaler shop/web: it scales Deployment web by the whole pod's cpu",
		"2 objects checked: 0 errors, 1 warning")
}
