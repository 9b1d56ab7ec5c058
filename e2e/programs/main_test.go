// Package programs runs other people's servers and clients, without sidecars and with them, and expects the same of
// each run. Their settings are the defaults, apart from paths and the access rule that a test is about.
package programs

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/lab"
)

func TestMain(m *testing.M) { harness.Main(m) }

var slowToo = flag.Bool("slow", false, "also run the databases, which take long to start and to fail over")

func slow(t *testing.T) {
	t.Helper()
	if !*slowToo {
		t.Skip("make e2e-programs runs this")
	}
}

// The account that programs run as. Several refuse to be root, or to be a user with no name.
const (
	user = "app"
	uid  = 2000
)

// prepareSystem changes the tests' private mount namespace, and nothing outside it. It lays the packages that
// scripts/need has unpacked over /usr, and adds the accounts and folders that installing them would.
var prepareSystem = sync.OnceValue(func() error {
	cache, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	unpacked := filepath.Join(cache, "outrigger", "debian", "usr")
	if _, err := os.Stat(unpacked); err == nil {
		if err := unix.Mount("overlay", "/usr", "overlay", unix.MS_RDONLY, "lowerdir=/usr:"+unpacked); err != nil {
			return fmt.Errorf("lay %s over /usr: %w", unpacked, err)
		}
	}
	if err := unix.Mount("run", "/run", "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	accounts := fmt.Sprintf("root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/false\n%s:x:%d:%[2]d::/run:/bin/sh\n", user, uid)
	return errors.Join(
		lab.WriteFile("/run/passwd", []byte(accounts)),
		unix.Mount("/run/passwd", "/etc/passwd", "", unix.MS_BIND, ""),
		os.MkdirAll("/run/vsftpd/empty", 0o755))
})

// setup is one way to run a test: a lab, and which of its pods have a sidecar.
type setup struct {
	*harness.Lab
	t                            *testing.T
	meshedServers, meshedClients bool
}

// compare runs a test with no sidecar, which shows that it expects only what the programs do by themselves, then with
// sidecars beside the servers, and then with sidecars everywhere.
func compare(t *testing.T, programs []string, test func(*testing.T, *setup)) {
	t.Parallel()
	harness.Binaries(t)
	if lab.Rootless() {
		harness.Cannot(t, "these programs need a user other than root, so the test needs real root")
	}
	harness.Must(t, prepareSystem())
	harness.Need(t, programs...)
	for name, s := range map[string]*setup{
		"unmeshed":       {},
		"servers meshed": {meshedServers: true},
		"all meshed":     {meshedServers: true, meshedClients: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s.t, s.Lab = t, harness.NewWith(t, harness.Options{NoController: !s.meshedServers})
			test(t, s)
		})
	}
}

// host is a pod with a folder that its programs may write to.
type host struct {
	*harness.Pod
	t   *testing.T
	dir string
}

func (s *setup) server(name string) *host { return s.host(name, s.meshedServers) }
func (s *setup) client(name string) *host { return s.host(name, s.meshedClients) }

func (s *setup) host(name string, meshed bool) *host {
	s.t.Helper()
	h := &host{Pod: s.Pod(harness.PodSpec{Name: name, Unmeshed: !meshed}), t: s.t, dir: filepath.Join(s.Dir, name)}
	harness.Must(s.t, errors.Join(os.Mkdir(h.dir, 0o755), os.Chown(h.dir, uid, uid)))
	return h
}

// service puts a ClusterIP in front of one port, and returns that address. The port's name may declare its protocol.
func (s *setup) service(backend *host, portName string, port uint16) string {
	s.t.Helper()
	spec := harness.ServiceSpec{Name: fmt.Sprint(backend.Name, "-", port), Ports: harness.Ports(portName, port, port)}
	return s.Service(spec, backend.Pod).IPs[0].String()
}

func (h *host) ip() string { return h.IP().String() }

func (h *host) path(name string) string { return filepath.Join(h.dir, name) }

func (h *host) write(name, content string) string {
	h.t.Helper()
	harness.Must(h.t, errors.Join(lab.WriteFile(h.path(name), []byte(content)), os.Chown(h.path(name), uid, uid)))
	return h.path(name)
}

func (h *host) read(name string) string {
	h.t.Helper()
	content, err := os.ReadFile(h.path(name))
	harness.Must(h.t, err)
	return string(content)
}

func (h *host) command(args []string) lab.Command {
	return lab.Command{Args: args, UID: uid, Env: []string{"HOME=" + h.dir, "TMPDIR=" + h.dir}}
}

// try runs a program to its end, and returns what it printed.
func (h *host) try(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(h.t.Context(), harness.Patience)
	defer cancel()
	output, err := h.Run(ctx, h.command(args))
	return strings.TrimSpace(output), err
}

// run is try for a program that must succeed.
func (h *host) run(args ...string) string {
	h.t.Helper()
	output, err := h.try(args...)
	harness.Must(h.t, err)
	return output
}

// expect runs a program that must succeed and print just want.
func (h *host) expect(want string, args ...string) {
	h.t.Helper()
	if got, err := h.try(args...); err != nil || got != want {
		h.t.Errorf("%s in %s printed %q, want %q; %v", args, h.Name, got, want, err)
	}
}

// expectRefusal runs a program that must fail, and say why.
func (h *host) expectRefusal(why string, args ...string) {
	h.t.Helper()
	if got, err := h.try(args...); err == nil || !strings.Contains(got, why) {
		h.t.Errorf("%s in %s printed %q, want a failure with %q", args, h.Name, got, why)
	}
}

// await runs a program again and again, until it succeeds and its output holds want.
func (h *host) await(want string, args ...string) {
	h.t.Helper()
	harness.Eventually(h.t, func() error {
		got, err := h.try(args...)
		if err == nil && !strings.Contains(got, want) {
			return fmt.Errorf("%s in %s printed %q, want %q", args, h.Name, got, want)
		}
		return err
	})
}

// serve starts a server, and waits until it listens on port.
func (h *host) serve(port uint16, args ...string) *lab.Process {
	h.t.Helper()
	return h.serveCommand(port, h.command(args))
}

func (h *host) serveCommand(port uint16, command lab.Command) *lab.Process {
	h.t.Helper()
	process, err := h.Start(command)
	harness.Must(h.t, err)
	// A trial connection would show in the logs and counts that tests compare.
	harness.Must(h.t, process.Await(harness.Context(h.t), func() error {
		if h.Exec("ss", "--no-header", "--listening", "--tcp", fmt.Sprint("sport = :", port)) == "" {
			return fmt.Errorf("nothing listens on port %d", port)
		}
		return nil
	}))
	return process
}

// largeText is more than any buffer or flow-control window on the way, and no two of its lines are the same.
var largeText = sync.OnceValue(func() string {
	var text strings.Builder
	for line := 0; text.Len() < 8<<20; line++ {
		fmt.Fprintf(&text, "line %d of a large file\n", line)
	}
	return text.String()
})
