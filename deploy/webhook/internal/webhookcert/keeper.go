// Package webhookcert keeps the webhook's serving certificate, and the API server's trust in it. Replicas
// share one certificate through a Secret that the chart does not own, so an upgrade leaves it alone. It is
// apart from the mesh's authority, whose roots can then change without stopping pods from being created.
package webhookcert

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/outrigger-mesh/outrigger/internal/kube"
)

// The chart grants access by these names.
const (
	secretName        = "outrigger-webhook"
	configurationName = "outrigger"
)

const (
	// recheckEvery bounds the delay if a watch is lost, and notices a Secret that has aged or been deleted.
	recheckEvery = 30 * time.Second
	retryAfter   = time.Second
	syncTimeout  = 20 * time.Second
)

// Keeper holds one replica's copy of the certificate.
type Keeper struct {
	client    *kube.Client
	namespace string
	log       *zap.Logger
	now       func() time.Time

	mu      sync.Mutex
	serving *tls.Certificate
	// whyNot says why serving is still nil.
	whyNot error
}

// New returns a Keeper of the Secret in namespace. With a nil client it makes a certificate for localhost.
func New(client *kube.Client, namespace string, log *zap.Logger, now func() time.Time) *Keeper {
	return &Keeper{client: client, namespace: namespace, log: log, now: now, whyNot: errors.New("not loaded yet")}
}

// Get is for tls.Config.GetCertificate.
func (k *Keeper) Get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.serving == nil {
		return nil, fmt.Errorf("webhook certificate: %w", k.whyNot)
	}
	return k.serving, nil
}

// Ready returns nil once there is a certificate and it has been published. It stays so if the API server goes.
func (k *Keeper) Ready() error {
	_, err := k.Get(nil)
	return err
}

func (k *Keeper) set(certificate *tls.Certificate, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.whyNot = err
	if err == nil {
		k.serving = certificate
	}
}

// Run keeps the Secret and both caBundles right until ctx ends.
func (k *Keeper) Run(ctx context.Context) error {
	if k.client == nil {
		hosts := []string{"localhost", "127.0.0.1", "::1"}
		m, err := issue(hosts, nil, k.now())
		certificate, _ := m.usable(hosts, k.now())
		k.set(certificate, err)
		return err
	}

	changed := make(chan struct{}, 1)
	var watchers sync.WaitGroup
	defer watchers.Wait()
	// The Secret needs no watch: whoever replaces the certificate also changes the bundles.
	for _, resource := range configurationResources {
		watchers.Go(func() { watch(ctx, k.client.Admission, resource, changed) })
	}
	var reported string
	for {
		certificate, err := k.sync(ctx)
		k.set(certificate, err)
		wait := recheckEvery
		if err == nil {
			reported = ""
		} else {
			wait = retryAfter
		}
		if err != nil && ctx.Err() == nil && !lostRace(err) && err.Error() != reported {
			reported = err.Error()
			k.log.Warn("could not update the webhook's certificate; trying again", zap.Error(err))
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		case <-time.After(wait):
		}
	}
}

// lostRace recognises a write that another replica made first.
func lostRace(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }

// sync returns a certificate only once the API server has been told to trust it.
func (k *Keeper) sync(ctx context.Context) (*tls.Certificate, error) {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	// The configurations are read before the Secret. If another replica replaces the certificate in between, our
	// write of the old bundle then fails on their resourceVersion.
	configurations, err := readConfigurations(ctx, k.client.Admission)
	if err != nil {
		return nil, err
	}
	certificate, bundle, err := k.ensureSecret(ctx, hostsOf(configurations, k.namespace))
	if err != nil {
		return nil, fmt.Errorf("Secret %s/%s: %w", k.namespace, secretName, err) //nolint:staticcheck // a kind is a proper name
	}
	for _, c := range configurations {
		if err := c.trust(ctx, k.client.Admission, bundle); err != nil {
			return nil, err
		}
	}
	return certificate, nil
}

func (k *Keeper) ensureSecret(ctx context.Context, hosts []string) (certificate *tls.Certificate, bundle []byte, err error) {
	var secret corev1.Secret
	write := k.client.Core.Put().Name(secretName)
	switch err := k.client.Core.Get().Namespace(k.namespace).Resource("secrets").Name(secretName).Do(ctx).Into(&secret); {
	case apierrors.IsNotFound(err):
		secret = corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: secretName}, Type: corev1.SecretTypeTLS}
		write = k.client.Core.Post()
	case err != nil:
		return nil, nil, err
	}
	certificate, usable := material(secret.Data).usable(hosts, k.now())
	if usable {
		return certificate, secret.Data[bundleKey], nil
	}

	if secret.Data, err = issue(hosts, k.inUse(secret.Data), k.now()); err != nil {
		return nil, nil, err
	}
	if err := write.Namespace(k.namespace).Resource("secrets").Body(&secret).Do(ctx).Error(); err != nil {
		return nil, nil, err
	}
	k.log.Info("made a certificate for the webhook", zap.Strings("hosts", hosts))
	certificate, _ = material(secret.Data).usable(hosts, k.now())
	return certificate, secret.Data[bundleKey], nil
}

// inUse returns the certificate that other replicas are most likely serving, or nil.
func (k *Keeper) inUse(stored material) *x509.Certificate {
	if serving, err := k.Get(nil); err == nil {
		return serving.Leaf
	}
	if pair, err := tls.X509KeyPair(stored[corev1.TLSCertKey], stored[corev1.TLSPrivateKeyKey]); err == nil {
		return pair.Leaf
	}
	return nil
}

// watch signals whenever a configuration may have changed. Errors are left to sync, which meets the same ones.
func watch(ctx context.Context, client *rest.RESTClient, resource string, changed chan<- struct{}) {
	for ctx.Err() == nil {
		// With no resourceVersion a watch starts with the present state, so nothing is missed between two.
		events, err := client.Get().Resource(resource).
			Param("watch", "true").Param("fieldSelector", "metadata.name="+configurationName).Watch(ctx)
		if err == nil {
			for range events.ResultChan() {
				select {
				case changed <- struct{}{}:
				default:
				}
			}
			events.Stop()
		}
		select {
		case <-ctx.Done():
		case <-time.After(retryAfter):
		}
	}
}
