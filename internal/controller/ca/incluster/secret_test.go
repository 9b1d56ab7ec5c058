package incluster

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/outrigger-mesh/outrigger/internal/controller/ca"
	"github.com/outrigger-mesh/outrigger/internal/identity/pki"
)

const (
	getSecret    = "GET /api/v1/namespaces/mesh/secrets/outrigger-ca"
	createSecret = "POST /api/v1/namespaces/mesh/secrets"
)

type storedSecret struct{ atomic.Pointer[[]byte] }

func (s *storedSecret) get(w http.ResponseWriter, _ *http.Request) {
	if stored := s.Load(); stored != nil {
		w.Write(*stored)
	} else {
		fail(w, apierrors.NewNotFound(corev1.Resource("secrets"), DefaultSecretName))
	}
}

func (s *storedSecret) create(w http.ResponseWriter, r *http.Request) {
	if body := must(io.ReadAll(r.Body)); s.CompareAndSwap(nil, &body) {
		w.Write(body)
	} else {
		fail(w, apierrors.NewAlreadyExists(corev1.Resource("secrets"), DefaultSecretName))
	}
}

func (s *storedSecret) routes() map[string]http.HandlerFunc {
	return map[string]http.HandlerFunc{getSecret: s.get, createSecret: s.create}
}

func (s *storedSecret) object() (secret corev1.Secret) {
	json.Unmarshal(*s.Load(), &secret)
	return secret
}

func (s *storedSecret) edit(change func(data map[string][]byte)) {
	secret := s.object()
	change(secret.Data)
	s.Store(new(must(json.Marshal(secret))))
}

func firstFormat() *storedSecret {
	stored := &storedSecret{}
	stored.Store(new(must(os.ReadFile("testdata/secret-v1.json"))))
	return stored
}

func TestReplicasThatAllFindNoSecretEndWithOneAuthority(t *testing.T) {
	const replicas = 5
	var stored storedSecret
	var creating, starting sync.WaitGroup
	creating.Add(replicas)
	client := simulatedAPI(t, map[string]http.HandlerFunc{getSecret: stored.get, createSecret: func(w http.ResponseWriter, r *http.Request) {
		creating.Done()
		creating.Wait()
		stored.create(w, r)
	}})
	for range replicas {
		starting.Go(func() {
			ca := must(ca.New(t.Context(), NewSecret(client, "mesh", DefaultSecretName), ca.Options{}))
			if !bytes.Equal(ca.Roots(), stored.object().Data[pki.RootsName]) {
				t.Error("a replica has a root of its own")
			}
		})
	}
	starting.Wait()
	keys := func(s *storedSecret) []string { return slices.Sorted(maps.Keys(s.object().Data)) }
	if !slices.Equal(keys(&stored), keys(firstFormat())) {
		t.Errorf("the Secret has the keys %v: a new format needs a new version and fixture", keys(&stored))
	}
}

func TestASecretOfTheFirstFormatStillOpens(t *testing.T) {
	stored := firstFormat()
	roots := stored.object().Data[pki.RootsName]
	made := must(pki.ParseCertificates(roots))[0].NotBefore
	ca := must(ca.New(t.Context(), NewSecret(simulatedAPI(t, stored.routes()), "mesh", DefaultSecretName),
		ca.Options{Now: func() time.Time { return made.Add(time.Hour) }}))
	if !bytes.Equal(ca.Roots(), roots) {
		t.Error("the root was replaced")
	}
}

func TestAnUnusableSecretIsExplained(t *testing.T) {
	for want, change := range map[string]func(map[string][]byte){
		`Secret mesh/outrigger-ca: the authority is stored in format "2"`: func(data map[string][]byte) { data["version"] = []byte("2") },
		"Secret mesh/outrigger-ca: it lacks the key ca.crt":               func(data map[string][]byte) { delete(data, "ca.crt") },
	} {
		stored := firstFormat()
		stored.edit(change)
		_, err := ca.New(t.Context(), NewSecret(simulatedAPI(t, stored.routes()), "mesh", DefaultSecretName), ca.Options{})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestASecretDeletedUnderARunningControllerIsNotReplaced(t *testing.T) {
	var stored storedSecret
	ca := must(ca.New(t.Context(), NewSecret(simulatedAPI(t, stored.routes()), "mesh", DefaultSecretName), ca.Options{}))
	before := ca.Roots()
	stored.Store(nil)
	if err := ca.Reload(t.Context()); !apierrors.IsNotFound(err) || stored.Load() != nil || !bytes.Equal(ca.Roots(), before) {
		t.Errorf("got %v; Secret made again: %t", err, stored.Load() != nil)
	}
}

func TestAStartingControllerWaitsForTheAPIServerButNotForPermission(t *testing.T) {
	for refusal, wantOpen := range map[*apierrors.StatusError]bool{
		apierrors.NewServiceUnavailable("starting"):                                           true,
		apierrors.NewForbidden(corev1.Resource("secrets"), "", errors.New("no role binding")): false,
	} {
		var asked atomic.Int32
		client := simulatedAPI(t, map[string]http.HandlerFunc{getSecret: func(w http.ResponseWriter, r *http.Request) {
			if asked.Add(1) == 1 {
				fail(w, refusal)
			} else {
				firstFormat().get(w, r)
			}
		}})
		if _, err := NewSecret(client, "mesh", DefaultSecretName).Load(t.Context()); (err == nil) != wantOpen {
			t.Errorf("after %v: got %v", refusal, err)
		}
	}
}

func TestAUsersSecretIsWaitedForAndNeverMade(t *testing.T) {
	var missing storedSecret
	var asked atomic.Int32
	client := simulatedAPI(t, map[string]http.HandlerFunc{
		createSecret: missing.create,
		"GET /api/v1/namespaces/mesh/secrets/mine": func(w http.ResponseWriter, r *http.Request) {
			if asked.Add(1) == 1 {
				missing.get(w, r)
			} else {
				firstFormat().get(w, r)
			}
		},
	})
	if _, err := NewSecret(client, "mesh", "mine").Load(t.Context()); err != nil || missing.Load() != nil {
		t.Errorf("got %v; Secret made: %t", err, missing.Load() != nil)
	}
}
