package programs

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/lab"
)

// FTP opens a connection for each file, in either direction, on a port that nothing declares. The server refuses one
// whose address is not that of the client that logged in.
func TestFTPMovesFilesInActiveAndPassiveMode(t *testing.T) {
	compare(t, []string{"vsftpd", "curl"}, func(t *testing.T, s *setup) {
		server, caller := s.server("server"), s.client("caller")
		harness.Must(t, errors.Join(os.MkdirAll(server.path("root/in"), 0o755), os.Chown(server.path("root/in"), uid, uid)))
		// Its sandbox predates some system calls that a newer C library makes.
		config := fmt.Sprintf("listen=YES\nseccomp_sandbox=NO\nsecure_chroot_dir=/run/vsftpd/empty\nftp_username=%s\nanon_root=%s\n"+
			"write_enable=YES\nanon_upload_enable=YES\nanon_umask=022\n", user, server.path("root"))
		harness.Must(t, lab.WriteFile(server.path("config"), []byte(config)))
		server.serveCommand(21, lab.Command{Args: []string{"vsftpd", server.path("config")}})

		for mode, option := range map[string]string{"passive": "--ftp-pasv", "active": "--ftp-port=" + caller.ip()} {
			curl := append([]string{"curl", "--silent", "--show-error"}, strings.Split(option, "=")...)
			for name, content := range map[string]string{"empty": "", "short": "PUT", "large": largeText()} {
				// A meshed server can report a small download as complete before its connection has reached the client,
				// which curl takes for an error. The manual lists that among the differences.
				download := mode == "passive" || name == "large"
				name = mode + "-" + name
				url := "ftp://" + server.ip() + "/in/" + name
				caller.run(append(curl, "--upload-file", caller.write(name, content), url)...)
				if stored := server.read("root/in/" + name); stored != content {
					t.Errorf("%s: of %d bytes, %d were stored", name, len(content), len(stored))
				}
				if download && caller.run(append(curl, url)...) != strings.TrimSpace(content) {
					t.Errorf("%s: the download differs", name)
				}
			}
		}
	})
}
