package security

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/testkit/pkitest"
)

func TestPodsWithEachSourceOfCertificatesTrustEachOtherUnderTheUsersRoot(t *testing.T) {
	t.Parallel()
	l := harness.NewWith(t, harness.Options{NoController: true})
	root := pkitest.NewRoot(t)
	harness.Must(t, os.MkdirAll(l.CADir, 0o700))
	root.Intermediate().WriteFolder(l.CADir, root)
	l.StartController()

	issuer, folder, socket := root.Intermediate(), sharedFolder(t, l, "mounted"), filepath.Join(l.Dir, "agent.sock")
	issuer.Leaf(identity("mounted")).WriteFolder(folder, root)
	agent := pkitest.StartAgent(t, socket, issuer.Leaf(identity("attested")), root)
	mounted, attested := strict("mounted"), strict("attested")
	mounted.SidecarArgs, attested.SidecarArgs = []string{"--cert-dir", folder}, []string{"--spiffe-socket", socket}
	pods := l.PodsOf(strict("signed"), mounted, attested)
	for _, backend := range pods {
		to := serve(l, backend)
		for _, caller := range pods {
			expectSeenAs(t, caller, to, identity(caller.Name))
		}
	}

	renewedInFolder, renewedByAgent := issuer.Leaf(identity("mounted")), issuer.Leaf(identity("attested"))
	renewedInFolder.WriteFolder(folder, root)
	agent.Set(renewedByAgent, root)
	for pod, leaf := range map[*harness.Pod]*pkitest.Certificate{pods[1]: renewedInFolder, pods[2]: renewedByAgent} {
		awaitCerts(t, "the renewed certificate", func(c api.Certs) bool { return c.Chain[0].Serial == leaf.Chain[0].SerialNumber.Text(16) }, pod)
	}
}

func TestAnotherTrustDomainNeedsOnlyTheControllersFlag(t *testing.T) {
	t.Parallel()
	l := harness.NewWith(t, harness.Options{ControllerArgs: []string{"--trust-domain", "prod.example"}})
	pods := l.PodsOf(meshed("caller"), harness.PodSpec{Name: "web", Annotations: harness.Annotations{"allow-from": "default/caller"}})
	expectSeenAs(t, pods[0], serve(l, pods[1]), "spiffe://prod.example/ns/default/sa/caller")
}
