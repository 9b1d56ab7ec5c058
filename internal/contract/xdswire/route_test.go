package xdswire

import (
	"reflect"
	"testing"

	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
)

func TestARoutesMetadataComesBackAsItWasSent(t *testing.T) {
	for _, want := range []Route{{}, {Kind: "HTTPRoute", Name: "shop/cart", Rule: "0", NoRetries: true}} {
		if got, err := DecodeRoute(want.Metadata()); err != nil || got != want {
			t.Errorf("decoded %+v, %v; want %+v", got, err, want)
		}
	}
}

func TestAClusterCarriesItsServicesNameAndAnnotations(t *testing.T) {
	want := Cluster{Service: "shop/cart:80", Annotations: policy.Annotations{"outrigger.dev/window": "3"}, Invalid: "no such port"}
	if got, ours, err := DecodeCluster(want.Metadata()); err != nil || !ours || !reflect.DeepEqual(got, want) {
		t.Errorf("decoded %+v, %v, %v; want %+v", got, ours, err, want)
	}
}
