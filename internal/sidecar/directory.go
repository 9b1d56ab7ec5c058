package sidecar

import (
	"net/netip"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/sidecar/directory"
)

// newDirectory has unmeshed callers named. Only Outrigger's controller knows which pod has an address.
func (s *sidecar) newDirectory() *directory.Directory {
	callers := &s.observer.Callers
	d := directory.New(s.discovery, func(address netip.Addr, owner directory.Owner) { callers.SetOwner(time.Now(), address, owner) })
	if s.config.xds != "" {
		callers.Lookup = d.Lookup
	}
	return d
}

// withDirectory is a data path that shares its configuration with the directory.
type withDirectory struct {
	dataPath
	directory *directory.Directory
}

func (w withDirectory) SetSelf(self *mesh.Self) {
	w.directory.SetSelf(self)
	w.dataPath.SetSelf(self)
}

func (w withDirectory) SetDestination(answer *mesh.Destination) {
	forDataPath := w.directory.SetDestination(answer)
	if forDataPath {
		w.dataPath.SetDestination(answer)
	}
}
