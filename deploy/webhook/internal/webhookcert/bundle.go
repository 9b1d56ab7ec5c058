package webhookcert

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

const serviceName = "outrigger-controller"

var configurationResources = []string{"mutatingwebhookconfigurations", "validatingwebhookconfigurations"}

// configuration is what the mutating and the validating kind have in common.
type configuration struct {
	resource string

	Metadata metav1.ObjectMeta `json:"metadata"`
	Webhooks []struct {
		ClientConfig registrationv1.WebhookClientConfig `json:"clientConfig"`
	} `json:"webhooks"`
}

// readConfigurations leaves out those that do not exist: Helm creates them after the Deployment.
func readConfigurations(ctx context.Context, client *rest.RESTClient) ([]configuration, error) {
	var found []configuration
	for _, resource := range configurationResources {
		c := configuration{resource: resource}
		result := client.Get().Resource(resource).Name(configurationName).Do(ctx)
		text, _ := result.Raw() // Error has the same one, with the API server's own words
		err := result.Error()
		if apierrors.IsNotFound(err) {
			continue
		}
		if err == nil {
			err = json.Unmarshal(text, &c)
		}
		if err != nil {
			return nil, fmt.Errorf("read %s/%s: %w", resource, configurationName, err)
		}
		found = append(found, c)
	}
	return found, nil
}

// hostsOf returns the names under which the API server will call.
func hostsOf(configurations []configuration, namespace string) []string {
	hosts := []string{serviceName + "." + namespace + ".svc"}
	for _, c := range configurations {
		for _, hook := range c.Webhooks {
			if service := hook.ClientConfig.Service; service != nil {
				hosts = append(hosts, service.Name+"."+service.Namespace+".svc")
			} else if hook.ClientConfig.URL != nil {
				if location, err := url.Parse(*hook.ClientConfig.URL); err == nil {
					hosts = append(hosts, location.Hostname())
				}
			}
		}
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// trust sets each caBundle that differs, unless the configuration has changed since it was read.
func (c configuration) trust(ctx context.Context, client *rest.RESTClient, bundle []byte) error {
	type operation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value string `json:"value"`
	}
	var patch []operation
	for i, hook := range c.Webhooks {
		if !bytes.Equal(hook.ClientConfig.CABundle, bundle) {
			patch = append(patch, operation{"add", fmt.Sprintf("/webhooks/%d/clientConfig/caBundle", i), base64.StdEncoding.EncodeToString(bundle)})
		}
	}
	if patch == nil {
		return nil
	}
	text, err := json.Marshal(append(patch, operation{"replace", "/metadata/resourceVersion", c.Metadata.ResourceVersion}))
	if err == nil {
		err = client.Patch(types.JSONPatchType).Resource(c.resource).Name(configurationName).Body(text).Do(ctx).Error()
	}
	if err != nil {
		return fmt.Errorf("set the caBundle of %s/%s: %w", c.resource, configurationName, err)
	}
	return nil
}
