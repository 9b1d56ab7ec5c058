package routestatus

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/outrigger-mesh/outrigger/internal/kube/gateway"
)

// merge returns the stored entries with ours replaced by the wanted ones. Whatever stays keeps its place, so that two
// controllers do not undo each other's order. The result is never nil, since the API requires the list.
func merge(stored, wanted []gatewayv1.RouteParentStatus) []gatewayv1.RouteParentStatus {
	merged := []gatewayv1.RouteParentStatus{}
	wanted = slices.Clone(wanted)
	for _, entry := range stored {
		if gateway.IsOurs(entry) {
			at := slices.IndexFunc(wanted, func(w gatewayv1.RouteParentStatus) bool {
				return equality.Semantic.DeepEqual(w.ParentRef, entry.ParentRef)
			})
			if at < 0 {
				continue
			}
			entry.Conditions = mergeConditions(entry.Conditions, wanted[at].Conditions)
			wanted = slices.Delete(wanted, at, at+1)
		}
		merged = append(merged, entry)
	}
	for _, entry := range wanted {
		entry.Conditions = mergeConditions(nil, entry.Conditions)
		merged = append(merged, entry)
	}
	return merged
}

// mergeConditions keeps the time of a condition whose status is the same, and the conditions that others have added.
func mergeConditions(stored, wanted []metav1.Condition) []metav1.Condition {
	merged := slices.Clone(stored)
	for _, condition := range wanted {
		meta.SetStatusCondition(&merged, condition)
	}
	// This one is never false: it is absent.
	if partly := string(gatewayv1.RouteConditionPartiallyInvalid); meta.FindStatusCondition(wanted, partly) == nil {
		meta.RemoveStatusCondition(&merged, partly)
	}
	return merged
}
