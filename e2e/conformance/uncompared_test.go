//go:build cluster

package conformance

import (
	"testing"
	"time"

	"sigs.k8s.io/gateway-api/conformance/utils/echo"
	"sigs.k8s.io/gateway-api/conformance/utils/http"
	"sigs.k8s.io/gateway-api/conformance/utils/suite"
)

// The suite's mesh tests compare neither a redirect's Location nor a rewritten path, so they would pass wrong ones.
// The checks in this file are ours. They apply the suite's routes again, and compare both.

func checkLocations(t *testing.T, s *suite.ConformanceTestSuite) {
	location := func(r echo.Response) string { return r.ResponseHeaders.Get("Location") }
	for manifest, cases := range map[string]map[string]string{
		"httproute-303-redirect.yaml": {
			"/redirect": "http://echo/redirect",
		},
		"httproute-redirect-host-and-status.yaml": {
			"/hostname-redirect?a=b": "http://example.org/hostname-redirect?a=b",
		},
		"httproute-redirect-path.yaml": {
			"/original-prefix/lemon": "http://echo/replacement-prefix/lemon",
			"/full/path/original":    "http://echo/full-path-replacement",
			"/path-and-host":         "http://example.org/replacement-prefix",
		},
		"httproute-redirect-port.yaml": {
			"/port":          "http://echo:8083/port",
			"/port-and-host": "http://example.org:8083/port-and-host",
		},
		"httproute-redirect-scheme.yaml": {
			"/scheme":          "https://echo/scheme",
			"/scheme-and-host": "https://example.org/scheme-and-host",
		},
	} {
		t.Run(manifest, func(t *testing.T) { compare(t, s, manifest, cases, location) })
	}
}

func checkRewrites(t *testing.T, s *suite.ConformanceTestSuite) {
	compare(t, s, "httproute-rewrite-path.yaml", map[string]string{
		"/prefix/one/two?a=b":                         "/one/two?a=b",
		"/strip-prefix/three":                         "/three",
		"/strip-prefix":                               "/",
		"/full/one/two":                               "/one",
		"/full/rewrite-path-and-modify-headers/test":  "/test",
		"/prefix/rewrite-path-and-modify-headers/one": "/prefix/one",
	}, func(r echo.Response) string { return r.URL })
}

// compare applies one of the suite's manifests, calls each path of cases, and waits for read to find that path's value in the reply.
func compare(t *testing.T, s *suite.ConformanceTestSuite, manifest string, cases map[string]string, read func(echo.Response) string) {
	s.Applier.MustApplyWithCleanup(t, s.Client, s.TimeoutConfig, "tests/mesh/"+manifest, true)
	caller := echo.ConnectToApp(t, s, echo.MeshAppEchoV1)
	for path, want := range cases {
		call := http.ExpectedResponse{
			Request:  http.Request{Path: path},
			Response: http.Response{StatusCodes: []int{200, 302, 303}},
		}
		http.AwaitConvergence(t, 1, s.TimeoutConfig.MaxTimeToConsistency, func(time.Duration) bool {
			_, reply, err := caller.CaptureRequestResponseAndCompare(t, call)
			t.Logf("%s: got %q, want %q", path, read(reply), want)
			return err == nil && read(reply) == want
		})
	}
}
