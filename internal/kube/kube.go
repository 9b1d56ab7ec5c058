// Package kube sets up clients of the Kubernetes API. It uses REST clients and a scheme of a few groups, because
// the generated client set would double the size and build time of every program that links it.
package kube

import (
	"errors"
	"fmt"
	"net/http"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// Every starting sidecar costs a TokenReview, so client-go's default of 5 a second would queue a large rollout.
const (
	requestsPerSecond = 200
	requestBurst      = 400
)

// GatewayVersion is the version of the Gateway API that routes are read in.
var GatewayVersion = schema.GroupVersion(gatewayv1.GroupVersion)

// Client reaches one cluster.
type Client struct {
	// These serve version v1 of their API groups.
	Core, Discovery, Networking, Authentication, Admission, Coordination, Gateway *rest.RESTClient
	// Parameters encodes options, as in Core.Get().VersionedParams(&metav1.ListOptions{}, Parameters).
	Parameters runtime.ParameterCodec
	// Namespace is the kubeconfig's default, or inside a cluster the pod's own.
	Namespace string
	Config    *rest.Config
	HTTP      *http.Client

	codecs serializer.CodecFactory
}

// Connect finds a cluster as kubectl does: by kubeconfig if it is not empty, then $KUBECONFIG, ~/.kube/config,
// and the pod's service account. An empty kubeContext means the current one. It makes no request.
func Connect(kubeconfig, kubeContext string) (*Client, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: kubeContext})
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no Kubernetes cluster is configured: pass --kubeconfig or set KUBECONFIG")
	}
	if err != nil {
		return nil, fmt.Errorf("read kubeconfig: %w", err)
	}
	client, err := New(config)
	if err != nil {
		return nil, err
	}
	if client.Namespace, _, err = loader.Namespace(); err != nil {
		return nil, fmt.Errorf("read kubeconfig: %w", err)
	}
	return client, nil
}

// New returns a client of the cluster that config describes.
func New(config *rest.Config) (*Client, error) {
	scheme := runtime.NewScheme()
	groups := runtime.NewSchemeBuilder(corev1.AddToScheme, discoveryv1.AddToScheme, networkingv1.AddToScheme,
		authenticationv1.AddToScheme, admissionregistrationv1.AddToScheme, coordinationv1.AddToScheme, gatewayv1.Install)
	if err := groups.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.UserAgent, config.QPS, config.Burst = "outrigger", requestsPerSecond, requestBurst
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("set up the Kubernetes client: %w", err)
	}
	c := &Client{
		Parameters: runtime.NewParameterCodec(scheme),
		Namespace:  corev1.NamespaceDefault,
		Config:     config,
		HTTP:       httpClient,
		codecs:     serializer.NewCodecFactory(scheme),
	}
	for version, client := range map[schema.GroupVersion]**rest.RESTClient{
		corev1.SchemeGroupVersion:                  &c.Core,
		discoveryv1.SchemeGroupVersion:             &c.Discovery,
		networkingv1.SchemeGroupVersion:            &c.Networking,
		authenticationv1.SchemeGroupVersion:        &c.Authentication,
		admissionregistrationv1.SchemeGroupVersion: &c.Admission,
		coordinationv1.SchemeGroupVersion:          &c.Coordination,
		GatewayVersion:                             &c.Gateway,
	} {
		if *client, err = c.For(version, runtime.ContentTypeJSON); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// For returns a client of any API group. Objects of a group that Client has no field for must be read with DoRaw.
func (c *Client) For(version schema.GroupVersion, contentType string) (*rest.RESTClient, error) {
	config := rest.CopyConfig(c.Config)
	config.GroupVersion = &version
	config.APIPath = "/apis"
	if version.Group == "" {
		config.APIPath = "/api"
	}
	config.ContentType = contentType
	config.NegotiatedSerializer = c.codecs.WithoutConversion()
	client, err := rest.RESTClientForConfigAndClient(config, c.HTTP)
	if err != nil {
		return nil, fmt.Errorf("set up the Kubernetes client for %s: %w", version, err)
	}
	return client, nil
}
