package routestatus

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/outrigger-mesh/outrigger/internal/kube/gateway"
)

type entries = []gatewayv1.RouteParentStatus

func entry(controller gatewayv1.GatewayController, parent gatewayv1.ObjectName, conditions ...metav1.Condition) gatewayv1.RouteParentStatus {
	return gatewayv1.RouteParentStatus{ControllerName: controller, ParentRef: gatewayv1.ParentReference{Name: parent}, Conditions: conditions}
}

func TestMergingChangesOnlyWhatIsOursAndOutOfDate(t *testing.T) {
	then := metav1.NewTime(time.Unix(1000, 0))
	stored := func(kind string, generation int64) metav1.Condition {
		return metav1.Condition{Type: kind, Status: metav1.ConditionTrue, ObservedGeneration: generation, LastTransitionTime: then}
	}
	const ours, theirs = gateway.ControllerName, "example.com/other"
	before := entries{
		entry(ours, "removed", stored("Accepted", 1)),
		entry(ours, "web", stored("example.com/Added", 1), stored("Accepted", 1), stored("PartiallyInvalid", 1)),
		entry(theirs, "web", stored("Accepted", 1)),
	}
	wanted := entries{entry(ours, "web", metav1.Condition{Type: "Accepted", Status: metav1.ConditionTrue, ObservedGeneration: 2})}
	after := entries{entry(ours, "web", stored("example.com/Added", 1), stored("Accepted", 2)), entry(theirs, "web", stored("Accepted", 1))}
	for _, from := range []entries{before, after} {
		if diff := cmp.Diff(after, merge(from, wanted)); diff != "" {
			t.Error(diff)
		}
	}
	if before[1].Conditions[1].ObservedGeneration != 1 {
		t.Error("what was stored has been changed in place, so it would look up to date")
	}
	if got := merge(nil, wanted); got[0].Conditions[0].LastTransitionTime.IsZero() {
		t.Error("a new condition has no time")
	}
	if got := merge(before[:2], nil); got == nil || len(got) > 0 {
		t.Errorf("a route that has left the mesh keeps %#v", got)
	}
}
