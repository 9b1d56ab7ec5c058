package check

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/outrigger-mesh/outrigger/internal/kube/inject"
	"github.com/outrigger-mesh/outrigger/internal/kube/jsonpatch"
)

const autoscalerKind = "HorizontalPodAutoscaler"

// scaling pairs autoscalers with meshed workloads, which may be read in either order.
type scaling struct {
	// meshed holds the first container of each workload that gets a sidecar.
	meshed   map[workloadName]string
	wholePod []wholePodMetric
}

type workloadName struct{ namespace, kind, name string }

// A wholePodMetric is an autoscaler's metric that adds up a resource over all of a pod's containers.
type wholePodMetric struct {
	where, autoscaler, resource string
	target                      workloadName
}

// autoscaler is what matters here of a HorizontalPodAutoscaler of any version.
type autoscaler struct {
	Metadata inject.Metadata `json:"metadata"`
	Spec     struct {
		Target struct {
			Kind string `json:"kind"`
			Name string `json:"name"`
		} `json:"scaleTargetRef"`
		Metrics []struct {
			Type     string `json:"type"`
			Resource struct {
				Name string `json:"name"`
			} `json:"resource"`
		} `json:"metrics"`
	} `json:"spec"`
}

func (r *report) noteMeshed(o inject.Object) {
	if o.Role != inject.IsWorkload || inject.Unmeshable(o.Pod) != "" {
		return
	}
	if r.scaling.meshed == nil {
		r.scaling.meshed = map[workloadName]string{}
	}
	name := workloadName{cmp.Or(o.Metadata.Namespace, r.defaultNamespace), o.Kind, o.Metadata.Name}
	r.scaling.meshed[name] = o.Pod.Spec.Containers[0].Name
}

func (r *report) noteAutoscaler(source inject.Source, locate func(jsonpatch.Path) string) error {
	var a autoscaler
	if err := source.Decode(&a); err != nil {
		return err
	}
	name := inject.Object{Kind: autoscalerKind, Metadata: a.Metadata}.String()
	target := workloadName{cmp.Or(a.Metadata.Namespace, r.defaultNamespace), a.Spec.Target.Kind, a.Spec.Target.Name}
	note := func(resource string, path ...string) {
		r.scaling.wholePod = append(r.scaling.wholePod, wholePodMetric{locate(path), name, resource, target})
	}
	// This is version 1's only metric, and version 2's default.
	if len(a.Spec.Metrics) == 0 {
		note("cpu", "spec", "targetCPUUtilizationPercentage")
	}
	for i, metric := range a.Spec.Metrics {
		if metric.Type == "Resource" {
			note(metric.Resource.Name, "spec", "metrics", strconv.Itoa(i))
		}
	}
	return nil
}

// checkAutoscalers comes after all objects have been read.
func (r *report) checkAutoscalers() {
	for _, m := range r.scaling.wholePod {
		if container, meshed := r.scaling.meshed[m.target]; meshed {
			r.warn(m.where, fmt.Sprintf("%s: it scales %s %s by the whole pod's %s, which includes the sidecar's, and a utilization needs the sidecar to have a request: "+
				"use a metric of type ContainerResource, with container: %s", m.autoscaler, m.target.kind, m.target.name, m.resource, container))
		}
	}
}
