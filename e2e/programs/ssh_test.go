package programs

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestOpenSSHAcceptsAKeyOnlyFromItsListedAddress(t *testing.T) {
	compare(t, []string{"sshd", "ssh", "ssh-keygen"}, func(t *testing.T, s *setup) {
		const port = 2222
		server, listed, stranger := s.server("server"), s.client("listed"), s.client("stranger")
		for _, key := range []string{server.path("key"), listed.path("key")} {
			server.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
		}
		// StrictModes would refuse the lab's folder, whose parent anyone may write to.
		config := fmt.Sprintf("Port %d\nHostKey %s\nAuthorizedKeysFile %s\nPidFile none\nStrictModes no\n",
			port, server.path("key"), server.write("authorized", fmt.Sprintf("from=%q %s", listed.ip(), listed.read("key.pub"))))
		server.serve(port, "/usr/sbin/sshd", "-D", "-e", "-f", server.write("config", config))
		known := listed.write("known", "* "+server.read("key.pub"))
		ssh := func(address, command string) []string {
			return []string{"ssh", "-F", os.DevNull, "-o", "BatchMode=yes", "-o", "UserKnownHostsFile=" + known, "-i", listed.path("key"), "-p", fmt.Sprint(port), address, command}
		}

		for _, address := range []string{s.service(server, "", port), server.ip()} {
			listed.expect(fmt.Sprint(listed.ip(), " ", server.ip(), " ", port), ssh(address, `set -- $SSH_CONNECTION; echo $1 $3 $4`)...)
			stranger.expectRefusal("Permission denied", ssh(address, "true")...)
		}

		pipe := []string{"sh", "-c", `in=$1 out=$2; shift 2; "$@" <"$in" >"$out"`, "sh", listed.write("sent", largeText()), listed.path("echoed")}
		listed.run(append(pipe, ssh(server.ip(), "cat")...)...)
		if echoed := listed.read("echoed"); echoed != largeText() {
			t.Errorf("%d lines of %d came back", strings.Count(echoed, "\n"), strings.Count(largeText(), "\n"))
		}
	})
}
