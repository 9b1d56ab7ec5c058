package gateway

import "testing"

func TestAStoredRouteWithANumberTooLargeIsReported(t *testing.T) {
	source := HTTPRoute.DecodeStored([]byte(`{"metadata": {"name": "r", "generation": 7},
		"spec": {
			"rules": [{"filters": [{"type": "RequestMirror", "requestMirror": {"fraction": {"numerator": 1, "denominator": 3000000000}}}]}],
			"parentRefs": [{"group": "", "kind": "Service", "name": "web"}]},
		"status": {"parents": [{"controllerName": "example.com/other"}]}}`))
	objects, _ := read(t)
	unreadable := Translate(source)
	objects.AddRoute(unreadable)
	expectStatus(t, objects, unreadable, "Accepted=UnsupportedValue", "fraction.denominator: the number 3000000000 does not fit the type int32")
	expectOrder(t, objects, "default", 80, "")
	if got := StatusOf(source); len(got) != 1 {
		t.Errorf("another controller's status is read as %v", got)
	}
}
