//go:build cluster

package conformance

import (
	"fmt"
	"slices"
	"testing"

	upstream "sigs.k8s.io/gateway-api/conformance"
	"sigs.k8s.io/gateway-api/conformance/utils/suite"
	"sigs.k8s.io/gateway-api/pkg/features"
)

// meshTests is how many mesh tests this version of the suite has. The suite skips a test whose features
// are not declared and still succeeds, so those that pass are counted.
const meshTests = 22

// beyondTheProfiles are the features that some mesh tests need although no mesh profile lists them.
var beyondTheProfiles = []features.FeatureName{
	features.SupportHTTPRouteResponseHeaderModification,
	features.SupportHTTPRouteParentRefPort,
	features.SupportHTTPRoute303RedirectStatusCode,
	features.SupportHTTPRoute307RedirectStatusCode,
	features.SupportHTTPRoute308RedirectStatusCode,
}

// options are the suite's defaults and flags, with what describes Outrigger.
func options(t *testing.T) suite.ConformanceOptions {
	const home = "https://github.com/outrigger-mesh/outrigger"
	o := upstream.DefaultOptions(t)
	o.ConformanceProfiles = []suite.ConformanceProfileName{suite.MeshHTTPConformanceProfileName, suite.MeshGRPCConformanceProfileName}
	o.SupportedFeatures = slices.Concat(features.SetsToNamesSet(features.MeshExtendedFeatures).UnsortedList(), beyondTheProfiles)
	o.NamespaceLabels = map[string]string{"outrigger.dev/inject": "enabled"}
	o.Implementation.Organization = "outrigger-mesh"
	o.Implementation.Project = "outrigger"
	o.Implementation.URL = home
	o.Implementation.Contact = []string{home + "/issues"}
	return o
}

func TestMesh(t *testing.T) {
	var running *suite.ConformanceTestSuite
	passed := 0
	o := options(t)
	// No mesh test is parallel, so each has been counted when the suite returns.
	o.Hook = func(t *testing.T, test suite.ConformanceTest, s *suite.ConformanceTestSuite) {
		if !slices.Contains(test.Features, features.SupportMesh) {
			return
		}
		running = s
		switch {
		case t.Failed():
			fmt.Println("failed ", test.ShortName)
		case t.Skipped():
			fmt.Println("skipped", test.ShortName)
		default:
			fmt.Println("passed ", test.ShortName)
			passed++
		}
	}
	upstream.RunConformanceWithOptions(t, o)

	fmt.Printf("%d of %d mesh tests passed\n", passed, meshTests)
	if passed != meshTests {
		t.Fatalf("want all %d mesh tests to run and pass", meshTests)
	}
	t.Run("RedirectsLeadWhereTheRouteSays", func(t *testing.T) { checkLocations(t, running) })
	t.Run("BackendsSeeTheRewrittenPath", func(t *testing.T) { checkRewrites(t, running) })
}
