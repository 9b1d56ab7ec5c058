package incluster

import (
	"encoding/json"
	"errors"
	"net/http"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/outrigger-mesh/outrigger/internal/controller/ca"
	"github.com/outrigger-mesh/outrigger/internal/identity/pki"
	"github.com/outrigger-mesh/outrigger/internal/testkit/pkitest"
)

type publishTest struct {
	*RootsPublisher
	secret storedSecret
	logs   *observer.ObservedLogs

	mu sync.Mutex
	// writes holds the roots written, by method, namespace and resource version.
	writes map[string]string
}

func newPublishTest(t *testing.T) *publishTest {
	p := &publishTest{writes: map[string]string{}}
	write := func(w http.ResponseWriter, r *http.Request) {
		var configMap corev1.ConfigMap
		json.NewDecoder(r.Body).Decode(&configMap)
		if configMap.Namespace == "full" {
			fail(w, apierrors.NewForbidden(corev1.Resource("configmaps"), configMap.Name, errors.New("exceeded quota")))
			return
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.writes[r.Method+" "+configMap.Namespace+"@"+configMap.ResourceVersion] = configMap.Data[pki.RootsName]
	}
	routes := p.secret.routes()
	routes["POST /api/v1/namespaces/{namespace}/configmaps"] = write
	routes["PUT /api/v1/namespaces/{namespace}/configmaps/outrigger-roots"] = write
	client := simulatedAPI(t, routes)
	core, logs := observer.New(zap.WarnLevel)
	p.logs = logs
	p.RootsPublisher = NewRootsPublisher(client, must(ca.New(t.Context(), NewSecret(client, "mesh", DefaultSecretName), ca.Options{})), zap.New(core))
	p.namespaces, p.configMaps = cache.NewStore(cache.MetaNamespaceKeyFunc), cache.NewStore(cache.MetaNamespaceKeyFunc)
	return p
}

func (p *publishTest) add(namespace, roots string) {
	p.namespaces.Add(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}})
	if roots != "" {
		p.configMaps.Add(&corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: pki.RootsConfigMap, ResourceVersion: "7"},
			Data:       map[string]string{pki.RootsName: roots},
		})
	}
}

func (p *publishTest) expect(t *testing.T, want map[string]string) {
	t.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	if diff := cmp.Diff(want, p.writes); diff != "" {
		t.Error(diff)
	}
}

func TestRootsAreWrittenOnlyWhereMissingOrWrongAndOneRefusalStopsNoOther(t *testing.T) {
	p := newPublishTest(t)
	roots := string(p.authority.Roots())
	p.add("new", "")
	p.add("full", "")
	p.add("edited", "oops")
	p.add("current", roots)
	p.namespaces.Add(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "leaving", DeletionTimestamp: new(metav1.Now())}})
	p.publish(t.Context())
	p.publish(t.Context())
	p.expect(t, map[string]string{"POST new@": roots, "PUT edited@7": roots})
	if p.logs.Len() != 1 || p.logs.FilterField(zap.String("namespace", "full")).Len() != 1 {
		t.Errorf("logged %v", p.logs.All())
	}
}

func TestAReplicaThatIsBehindDoesNotUndoARotation(t *testing.T) {
	p := newPublishTest(t)
	both := append(p.authority.Roots(), pkitest.NewRoot(t).PEM()...)
	p.secret.edit(func(data map[string][]byte) { data[pki.RootsName] = both })
	p.add("done-by-the-other", string(both))
	p.publish(t.Context())
	p.expect(t, map[string]string{})
}
