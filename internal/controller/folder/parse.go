package folder

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/outrigger-mesh/outrigger/internal/controller/model"
	"github.com/outrigger-mesh/outrigger/internal/kube/gateway"
	"github.com/outrigger-mesh/outrigger/internal/kube/manifest"
)

// definition is an object and the "file:line" where it starts.
type definition struct {
	object model.Object
	place  string
	// written is kept for a route alone, whose problems come and go with other files.
	written manifest.Object
}

// parse converts a file. Warnings are about objects that are used all the same.
func parse(path string, data []byte, m *model.Model) (definitions []definition, warnings []error, err error) {
	written, err := manifest.Parse(path, data)
	if err != nil {
		return nil, nil, err
	}
	for _, w := range written {
		source, err := decode(w)
		if err != nil {
			return nil, nil, err
		}
		if source == nil {
			continue
		}
		object, invalid := m.Convert(source)
		if len(invalid) > 0 {
			return nil, nil, w.Errorf(invalid[0].Path, "%s: %s", strings.TrimSpace(w.Kind+" "+source.GetName()), invalid[0])
		}
		defined := definition{object: object, place: fmt.Sprintf("%s:%d", path, w.Line())}
		if gateway.IsRoute(w) {
			defined.written = w
		}
		definitions = append(definitions, defined)
		warnings = append(warnings, warningsFor(w, source, object)...)
	}
	return definitions, warnings, nil
}

// decode returns nil for an object that the model has no use for.
func decode(w manifest.Object) (metav1.Object, error) {
	if gateway.IsRoute(w) {
		return gateway.Decode(w)
	}
	if source := emptyOf(w); source != nil {
		return source, w.Decode(source)
	}
	if meant, ok := misspeltKind(w.Kind); ok {
		return nil, w.Errorf([]string{"kind"}, "there is no kind %q; write %s", w.Kind, meant)
	}
	if slices.Contains(model.Kinds, model.Kind(w.Kind)) && manifest.IsBuiltIn(w.APIVersion) {
		return nil, w.Errorf([]string{"apiVersion"}, "%s has no kind %s; correct the apiVersion, or leave it out", w.APIVersion, w.Kind)
	}
	return nil, nil
}

// emptyOf knows Kubernetes' own kinds, and returns nil for the rest.
func emptyOf(w manifest.Object) metav1.Object {
	switch {
	case w.Is(corev1.GroupName, string(model.KindService)):
		return &corev1.Service{}
	case w.Is(discoveryv1.GroupName, string(model.KindEndpointSlice)):
		return &discoveryv1.EndpointSlice{}
	case w.Is(corev1.GroupName, string(model.KindPod)):
		return &corev1.Pod{}
	case w.Is(corev1.GroupName, string(model.KindNode)):
		return &corev1.Node{}
	case w.Is(corev1.GroupName, string(model.KindNamespace)):
		return &corev1.Namespace{}
	case w.Is(networkingv1.GroupName, string(model.KindServiceCIDR)):
		return &networkingv1.ServiceCIDR{}
	}
	return nil
}

// misspeltKind catches a kind that would otherwise be ignored as somebody else's.
func misspeltKind(written string) (model.Kind, bool) {
	for _, kind := range model.Kinds {
		if written != string(kind) && strings.EqualFold(strings.TrimSuffix(strings.Trim(written, " .,;"), "s"), string(kind)) {
			return kind, true
		}
	}
	return "", false
}

func warningsFor(w manifest.Object, source metav1.Object, object model.Object) []error {
	var warnings []error
	warn := func(message string, path ...string) {
		warnings = append(warnings, w.Errorf(path, "%s %s: %s", w.Kind, object.ID(), message))
	}
	for _, problem := range model.AnnotationProblems(object) {
		warn(problem.Message, "metadata", "annotations", problem.Key)
	}
	switch source := source.(type) {
	case *corev1.Service:
		if spec := &source.Spec; spec.ClusterIP == "" && len(spec.ClusterIPs) == 0 && spec.Type != corev1.ServiceTypeExternalName {
			warn("there is no spec.clusterIP, and without a cluster nothing assigns one", "spec")
		}
	case *discoveryv1.EndpointSlice:
		for i, endpoint := range source.Endpoints {
			if len(endpoint.Addresses) > 1 {
				warn("as in Kubernetes, only an endpoint's first address is used; list each backend as its own endpoint", "endpoints", fmt.Sprint(i))
			}
		}
	}
	return warnings
}
