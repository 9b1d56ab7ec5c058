//go:build compat

package compat

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/lab"
	"github.com/outrigger-mesh/outrigger/internal/testkit/pkitest"
)

// nodeIP is the lab's node.
const nodeIP = "198.18.0.1"

const apiURL = "https://" + nodeIP + ":6443"

// apiServer is a real kube-apiserver on a lab's node, with nothing else of a cluster.
type apiServer struct {
	kubeconfig, token string
	client            *http.Client
}

func startAPIServer(t *testing.T, l *harness.Lab) *apiServer {
	t.Helper()
	harness.Need(t, "etcd", "kube-apiserver")
	api := &apiServer{kubeconfig: filepath.Join(l.Dir, "kubeconfig"), token: rand.Text()}
	accounts := pkitest.NewRoot(t)
	for name, content := range map[string]string{
		"accounts.key": string(accounts.KeyPEM()) + string(accounts.PEM()),
		"tokens.csv":   api.token + ",admin,admin,system:masters\n",
		"kubeconfig": fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: lab,
  clusters: [{name: lab, cluster: {server: %q, certificate-authority: api/apiserver.crt}}],
  users: [{name: admin, user: {token: %q}}], contexts: [{name: lab, context: {cluster: lab, user: admin}}]}`, apiURL, api.token),
	} {
		harness.Must(t, lab.WriteFile(filepath.Join(l.Dir, name), []byte(content)))
	}
	_, err := l.Node.Start(lab.Command{Args: strings.Fields("etcd --data-dir etcd")})
	harness.Must(t, err)
	server, err := l.Node.Start(lab.Command{Args: strings.Fields(`kube-apiserver --etcd-servers=http://127.0.0.1:2379
		--advertise-address=` + nodeIP + ` --service-cluster-ip-range=10.96.0.0/16 --cert-dir=api --token-auth-file=tokens.csv
		--service-account-issuer=https://kubernetes.default.svc --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key`)})
	harness.Must(t, err)

	roots := x509.NewCertPool()
	api.client = &http.Client{Timeout: harness.Patience, Transport: &http.Transport{
		DialContext: l.Node.DialContext, DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots},
	}}
	// On a busy machine it takes more than a minute to start.
	starting, cancel := context.WithTimeout(t.Context(), 5*harness.Patience)
	defer cancel()
	harness.Must(t, server.Await(starting, func() error {
		// The server signs a certificate for itself as it starts.
		certificate, err := os.ReadFile(filepath.Join(l.Dir, "api", "apiserver.crt"))
		if err != nil {
			return err
		}
		roots.AppendCertsFromPEM(certificate)
		_, err = api.get("/api/v1/namespaces/default")
		return err
	}))
	return api
}

func (api *apiServer) get(path string) ([]byte, error) { return api.send(http.MethodGet, path, "") }

// send takes an object, or a merge patch, in YAML.
func (api *apiServer) send(method, path, object string) ([]byte, error) {
	content, err := yaml.YAMLToJSON([]byte(object))
	if err != nil {
		return nil, err
	}
	if object == "" {
		content = nil
	}
	request, err := http.NewRequest(method, apiURL+path, bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	request.Header.Set("Authorization", "Bearer "+api.token)
	response, err := api.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s: %s", method, path, response.Status, body)
	}
	return body, err
}
