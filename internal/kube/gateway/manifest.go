package gateway

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/outrigger-mesh/outrigger/internal/kube/manifest"
)

// IsRoute reports whether an object is an HTTPRoute or a GRPCRoute.
func IsRoute(written manifest.Object) bool {
	return written.Is(gatewayv1.GroupName, string(HTTPRoute)) || written.Is(gatewayv1.GroupName, string(GRPCRoute))
}

// Decode reads a route from a file, for Translate. It returns nil for a route that belongs to Gateways alone, whose
// mistakes are not ours to judge.
//
// A field of the spec that is not known is an error, as it is to kubectl: a misspelt "matches" would make its
// rule take every request.
func Decode(written manifest.Object) (metav1.Object, error) {
	var route metav1.Object
	var spec any
	if Kind(written.Kind) == HTTPRoute {
		http := &gatewayv1.HTTPRoute{}
		route, spec = http, &http.Spec
	} else {
		grpc := &gatewayv1.GRPCRoute{}
		route, spec = grpc, &grpc.Spec
	}
	if isForGatewaysAlone(written) {
		return nil, nil
	}
	if err := written.Decode(route); err != nil {
		return nil, err
	}
	return route, written.DecodeStrictly("spec", spec)
}

// isForGatewaysAlone is false for a route that seems to have no parent, since that very field may be misspelt.
func isForGatewaysAlone(written manifest.Object) bool {
	var route struct {
		Spec struct {
			Parents []struct {
				Group *gatewayv1.Group `json:"group"`
				Kind  *gatewayv1.Kind  `json:"kind"`
			} `json:"parentRefs"`
		} `json:"spec"`
	}
	if written.Decode(&route) != nil {
		return false
	}
	for _, parent := range route.Spec.Parents {
		if isForMesh(gatewayv1.ParentReference{Group: parent.Group, Kind: parent.Kind}) {
			return false
		}
	}
	return len(route.Spec.Parents) > 0
}
