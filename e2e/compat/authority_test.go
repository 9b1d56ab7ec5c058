//go:build compat

package compat

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/lab"
	"github.com/outrigger-mesh/outrigger/internal/testkit/pkitest"
)

func readFolder(t *testing.T, dir string) map[string][]byte {
	t.Helper()
	entries, err := os.ReadDir(dir)
	harness.Must(t, err)
	files := map[string][]byte{}
	for _, entry := range entries {
		files[entry.Name()], err = os.ReadFile(filepath.Join(dir, entry.Name()))
		harness.Must(t, err)
	}
	return files
}

func expectKept(t *testing.T, before, after map[string][]byte) {
	t.Helper()
	for name := range before {
		if !bytes.Equal(before[name], after[name]) {
			t.Errorf("%s has changed", name)
		}
	}
}

// servesUnder returns an error unless the lab's controller has a certificate that leads to roots.
func servesUnder(t *testing.T, l *harness.Lab, roots []byte) error {
	t.Helper()
	conn, err := l.Node.DialContext(harness.Context(t), "tcp", "127.0.0.1:15012")
	harness.Must(t, err)
	defer conn.Close()
	// The certificate has no DNS name, so its chain is verified below.
	client := tls.Client(conn, &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"h2"}})
	harness.Must(t, client.HandshakeContext(harness.Context(t)))
	chain := client.ConnectionState().PeerCertificates
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	options.Roots.AppendCertsFromPEM(roots)
	for _, certificate := range chain[1:] {
		options.Intermediates.AddCert(certificate)
	}
	_, err = chain[0].Verify(options)
	return err
}

func TestTheReleasedFolderAndTokensOpenWithTheSameRoot(t *testing.T) {
	t.Parallel()
	l := newLab(t, released)
	late := today.pod("late")
	late.Manual = true
	pods := l.PodsOf(released.pod("web"), late)
	backend, caller := pods[0], pods[1]
	serveAll(backend)
	service := inTurn(l, "web", allPorts, backend)
	token, err := l.Node.Run(harness.Context(t), lab.Command{Args: []string{released.binaries.Outrigger, "token", "--ca-dir", l.CADir, "default/late"}})
	harness.Must(t, err)
	tokenFile := filepath.Join(l.Dir, "released.token")
	harness.Must(t, lab.WriteFile(tokenFile, []byte(token)))
	stored := readFolder(t, l.CADir)

	l.Controller.Kill()
	l.StartController()
	harness.Must(t, servesUnder(t, l, stored["ca.crt"]))
	if servesUnder(t, l, pkitest.NewRoot(t).PEM()) == nil {
		t.Error("another root passes for the controller's")
	}
	// The backend still has the certificate that the released controller gave it.
	caller.RunInit()
	caller.StartSidecar("--token-file", tokenFile)
	caller.AwaitReady()
	expectAllProtocols(t, caller, service)
	expectKept(t, stored, readFolder(t, l.CADir))
}

func TestTheReleasedSecretOpensWithTheSameRoot(t *testing.T) {
	t.Parallel()
	ready(t)
	l := harness.NewWith(t, harness.Options{NoController: true})
	api := startAPIServer(t, l)
	// runOnce starts a controller, checks it against the Secret, and returns what that holds.
	runOnce := func(v *version) map[string][]byte {
		controller, err := l.Node.Start(lab.Command{Args: []string{v.binaries.Controller, "--kubeconfig", api.kubeconfig, "--namespace", "default"}})
		harness.Must(t, err)
		defer controller.Kill()
		var secret corev1.Secret
		harness.Must(t, controller.Await(harness.Context(t), func() error {
			if _, err := l.Node.Fetch(harness.Context(t), controllerURL+"/live"); err != nil {
				return err
			}
			body, err := api.get("/api/v1/namespaces/default/secrets/outrigger-ca")
			if err != nil {
				return err
			}
			return json.Unmarshal(body, &secret)
		}))
		if err := servesUnder(t, l, secret.Data["ca.crt"]); err != nil {
			t.Errorf("the %s controller does not use the Secret's root: %v", v.name, err)
		}
		return secret.Data
	}
	stored := runOnce(released)
	expectKept(t, stored, runOnce(today))
}
