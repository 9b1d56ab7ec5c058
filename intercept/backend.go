package intercept

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/coreos/go-iptables/iptables"
)

// lockWaitSeconds bounds the wait for the lock that legacy iptables takes.
const lockWaitSeconds = 10

// A backend is one of the iptables programs, for one family.
type backend struct {
	program string
	family  Family
}

// backends lists the programs on PATH in order of preference: nft, legacy, and
// the bare name, which is all that some systems have.
func backends(family Family) []backend {
	var found []backend
	seen := map[string]bool{}
	for _, suffix := range []string{"-nft", "-legacy", ""} {
		path, err := exec.LookPath(family.program() + suffix)
		if err != nil {
			continue
		}
		if target, err := filepath.EvalSymlinks(path); err == nil {
			path = target
		}
		if suffix != "" || !seen[path] {
			found = append(found, backend{family.program() + suffix, family})
		}
		seen[path] = true
	}
	return found
}

func (f Family) program() string {
	if f == IPv4 {
		return "iptables"
	}
	return "ip6tables"
}

func (b backend) open() (tables, error) {
	protocol := iptables.ProtocolIPv4
	if b.family == IPv6 {
		protocol = iptables.ProtocolIPv6
	}
	return iptables.New(iptables.IPFamily(protocol), iptables.Path(b.program), iptables.Timeout(lockWaitSeconds))
}

// inUse reports whether the backend holds chains of ours.
func (b backend) inUse() (bool, error) {
	if strings.HasSuffix(b.program, "-legacy") && !legacyNATExists(b.family) {
		return false, nil
	}
	t, err := b.open()
	if err != nil {
		return false, err
	}
	return holdsOurChains(t)
}

// legacyNATExists reads the kernel's list of tables, since running iptables-legacy would create the table
// and load its modules on the node. If the list exists but cannot be read, it reports true.
func legacyNATExists(family Family) bool {
	file := "/proc/thread-self/net/ip_tables_names"
	if family == IPv6 {
		file = "/proc/thread-self/net/ip6_tables_names"
	}
	names, err := os.ReadFile(file)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	return bytes.Contains(names, []byte(natTable))
}

func (b backend) install(config Config) error {
	t, err := b.open()
	if err == nil {
		err = install(t, config, b.family)
	}
	return b.withAdvice(err)
}

func (b backend) uninstall() error {
	t, err := b.open()
	if err == nil {
		err = uninstall(t)
	}
	return b.withAdvice(err)
}

// withAdvice adds the program's name to an error, and the remedy for the common causes.
func (b backend) withAdvice(err error) error {
	if err == nil {
		return nil
	}
	text := strings.Join(strings.Fields(err.Error()), " ")
	switch {
	case strings.Contains(text, "lock file"):
		text += " (init needs to run as UID 0, with a writable /run)"
	case strings.Contains(text, "Permission denied"), strings.Contains(text, "not permitted"):
		text += " (init needs to run as UID 0, with NET_ADMIN and NET_RAW)"
	case strings.Contains(text, "--uid-owner"):
		text += " (in a user namespace that lacks this UID, exempt the proxy by mark)"
	}
	return fmt.Errorf("%s: %s", b.program, text)
}

// readable reports whether we are able, and allowed, to list the backend's rules.
func (b backend) readable() bool {
	t, err := b.open()
	if err == nil {
		_, err = t.ListChains(natTable)
	}
	return err == nil
}
