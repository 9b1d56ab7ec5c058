package webhookcert

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"k8s.io/client-go/rest"

	"github.com/outrigger-mesh/outrigger/internal/kube"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// api is a stand-in for the API server that holds one object of each resource, and checks resourceVersions.
// The cluster tests cover the same ground with a real one.
type api struct {
	t      *testing.T
	client *kube.Client

	mu            sync.Mutex
	objects       map[string][]byte
	version       int
	secretsStored int
	changed       chan struct{}
}

func newAPI(t *testing.T) *api {
	a := &api{t: t, objects: map[string][]byte{}, changed: make(chan struct{})}
	server := httptest.NewServer(a)
	t.Cleanup(server.Close)
	var err error
	if a.client, err = kube.New(&rest.Config{Host: server.URL}); err != nil {
		t.Fatal(err)
	}
	return a
}

// store needs the lock. A nil object is a deletion.
func (a *api) store(resource string, object []byte) {
	a.version++
	delete(a.objects, resource)
	if object != nil {
		a.objects[resource], _ = jsonpatch.MergePatch(object, fmt.Appendf(nil, `{"metadata":{"resourceVersion":"%d"}}`, a.version))
	}
	if resource != "secrets" {
		close(a.changed)
		a.changed = make(chan struct{})
	}
}

// install writes both configurations as the chart does, with no caBundle.
func (a *api) install(clientConfig string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, resource := range configurationResources {
		a.store(resource, fmt.Appendf(nil, `{"webhooks":[{"clientConfig":%[1]s},{"clientConfig":%[1]s}]}`, clientConfig))
	}
}

func parse(text []byte) (c configuration) {
	json.Unmarshal(text, &c)
	return c
}

func (a *api) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	if r.URL.Query().Has("watch") {
		a.watch(w, r)
		return
	}
	path := strings.TrimSuffix(strings.TrimSuffix(r.URL.Path, "/"+secretName), "/"+configurationName)
	resource := path[strings.LastIndex(path, "/")+1:]
	body, _ := io.ReadAll(r.Body)
	a.mu.Lock()
	defer a.mu.Unlock()
	old := a.objects[resource]
	if r.Method == http.MethodPatch {
		patch, _ := jsonpatch.DecodePatch(body)
		body, _ = patch.Apply(old)
	}
	switch {
	case old == nil && r.Method != http.MethodPost:
		w.WriteHeader(http.StatusNotFound)
	case r.Method == http.MethodGet:
		w.Write(old)
	case parse(body).Metadata.ResourceVersion != parse(old).Metadata.ResourceVersion:
		w.WriteHeader(http.StatusConflict)
	default:
		a.store(resource, body)
		if resource == "secrets" {
			a.secretsStored++
		}
	}
}

func (a *api) watch(w http.ResponseWriter, r *http.Request) {
	for r.Context().Err() == nil {
		a.mu.Lock()
		changed := a.changed
		a.mu.Unlock()
		fmt.Fprintln(w, `{"type":"MODIFIED","object":{"apiVersion":"admissionregistration.k8s.io/v1","kind":"MutatingWebhookConfiguration"}}`)
		w.(http.Flusher).Flush()
		select {
		case <-changed:
		case <-r.Context().Done():
		}
	}
}

func (a *api) replica() *Keeper {
	keeper := New(a.client, "mesh", zap.NewNop(), time.Now)
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { keeper.Run(ctx) })
	a.t.Cleanup(func() { stop(); running.Wait() })
	return keeper
}

// trusts verifies a certificate as the API server would, for every webhook.
func (a *api) trusts(leaf *x509.Certificate, host string) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, resource := range configurationResources {
		for _, hook := range parse(a.objects[resource]).Webhooks {
			roots := x509.NewCertPool()
			roots.AppendCertsFromPEM(hook.ClientConfig.CABundle)
			if _, err := leaf.Verify(x509.VerifyOptions{DNSName: host, Roots: roots, CurrentTime: leaf.NotBefore.Add(clockSkew)}); err != nil {
				return err
			}
		}
	}
	return nil
}

// settled waits until the replicas serve one trusted certificate, other than stale, and returns it.
func (a *api) settled(host string, stale *x509.Certificate, replicas ...*Keeper) (leaf *x509.Certificate) {
	a.t.Helper()
	check := func() error {
		for i, replica := range replicas {
			serving, err := replica.Get(nil)
			if err != nil {
				return err
			}
			if serving.Leaf.Equal(stale) || i > 0 && !serving.Leaf.Equal(leaf) {
				return errors.New("the replicas do not all serve the new certificate")
			}
			leaf = serving.Leaf
		}
		return a.trusts(leaf, host)
	}
	// This is shorter than recheckEvery, so only a watch can pass.
	for deadline := time.Now().Add(recheckEvery - 5*time.Second); check() != nil; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			a.t.Fatal(check())
		}
	}
	return leaf
}

const (
	byService   = `{"service":{"name":"outrigger-controller","namespace":"mesh"}}`
	serviceHost = "outrigger-controller.mesh.svc"
)

func TestReplicasShareOneCertificateThatOutlivesAnUpgrade(t *testing.T) {
	a := newAPI(t)
	replicas := []*Keeper{a.replica(), a.replica(), a.replica()}
	first := a.settled(serviceHost, nil, replicas...)
	for range 2 {
		a.install(byService)
		replicas = append(replicas, a.replica())
		if now := a.settled(serviceHost, nil, replicas...); !now.Equal(first) {
			t.Error("the certificate changed")
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.secretsStored != 1 {
		t.Errorf("the Secret was written %d times", a.secretsStored)
	}
}

func TestCertificateIsReplacedAndItsPredecessorStaysTrusted(t *testing.T) {
	setSecret := func(a *api, object []byte) {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.store("secrets", object)
		// One change of a configuration spares the test the wait for the next check.
		a.store(configurationResources[0], a.objects[configurationResources[0]])
	}
	for name, c := range map[string]struct {
		disturb func(*api)
		host    string
	}{
		"deleted":       {func(a *api) { setSecret(a, nil) }, serviceHost},
		"emptied":       {func(a *api) { setSecret(a, []byte(`{"apiVersion":"v1","kind":"Secret"}`)) }, serviceHost},
		"called by URL": {func(a *api) { a.install(`{"url":"https://127.0.0.1:15017/inject"}`) }, "127.0.0.1"},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAPI(t)
			a.install(byService)
			replicas := []*Keeper{a.replica(), a.replica()}
			old := a.settled(serviceHost, nil, replicas...)
			c.disturb(a)
			a.settled(c.host, old, replicas...)
			if err := a.trusts(old, serviceHost); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestCertificateIsRenewedLongBeforeItEnds(t *testing.T) {
	now, hosts := time.Now(), []string{serviceHost}
	m, err := issue(hosts, nil, now)
	if err != nil {
		t.Fatal(err)
	}
	for age, want := range map[time.Duration]bool{-time.Hour: true, lifetime / 2: true, lifetime / 4 * 3: false} {
		if _, usable := m.usable(hosts, now.Add(age)); usable != want {
			t.Errorf("at the age of %v, usable is %v", age, usable)
		}
	}
}
