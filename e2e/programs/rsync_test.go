package programs

import (
	"fmt"
	"testing"
)

func TestRsyncServesOnlyTheHostsThatItAllows(t *testing.T) {
	compare(t, []string{"rsync"}, func(t *testing.T, s *setup) {
		const port = 8730
		server, listed, stranger := s.server("server"), s.client("listed"), s.client("stranger")
		server.write("large", largeText())
		// The lab has no DNS.
		config := fmt.Sprintf("port = %d\nreverse lookup = no\nlog file = %s\n[files]\npath = %s\nuse chroot = no\nhosts allow = %s\n",
			port, server.path("log"), server.dir, listed.ip())
		server.serve(port, "rsync", "--daemon", "--no-detach", "--config", server.write("config", config))

		for i, address := range []string{s.service(server, "", port), server.ip()} {
			source, name := fmt.Sprintf("rsync://%s:%d/files/large", address, port), fmt.Sprint("copy", i)
			stranger.expectRefusal("access denied to files from UNDETERMINED ("+stranger.ip()+")", "rsync", source, stranger.path(name))
			listed.run("rsync", source, listed.path(name))
			if listed.read(name) != largeText() {
				t.Errorf("the copy from %s differs", address)
			}
		}
	})
}
