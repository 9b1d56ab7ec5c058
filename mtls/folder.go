package mtls

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/identity/pki"
	"github.com/outrigger-mesh/outrigger/internal/process/follow"
)

// FromFolder returns a source that follows tls.crt, tls.key and ca.crt in dir, as cert-manager writes
// them. While the files are damaged, do not belong together or are not valid yet, the last good pair stays in use.
func FromFolder(dir string) Source { return folderSource(dir) }

type folderSource string

func (dir folderSource) String() string { return "folder " + string(dir) }

func (dir folderSource) run(ctx context.Context, c *Credentials) {
	path := func(name string) string { return filepath.Join(string(dir), name) }
	use := func(contents [][]byte) error {
		pair, err := pki.ParsePair(contents[0], contents[1])
		if err != nil {
			return fmt.Errorf("%s: %w", dir, err)
		}
		roots, err := pki.ParseCertificates(contents[2])
		if err != nil {
			return fmt.Errorf("%s: %w", path(pki.RootsName), err)
		}
		// An issuer that does not backdate may be ahead of this node's clock. Follow offers the renewal again.
		if err := checkPeriod(pair.Chain[0], time.Now()); err != nil {
			c.update(func(s *snapshot) { s.setRoots(roots) })
			if c.Ready() == nil {
				return fmt.Errorf("%s: %w", path(pki.ChainName), err)
			}
		}
		if err := c.replace(pair, roots); err != nil {
			return fmt.Errorf("%s: %w", path(pki.ChainName), err)
		}
		return nil
	}
	follow.NewFiles(path(pki.ChainName), path(pki.KeyName), path(pki.RootsName)).Follow(ctx, use, c.report)
}
