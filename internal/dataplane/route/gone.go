package route

import "github.com/outrigger-mesh/outrigger/internal/contract/mesh"

// LacksPod reports whether the control plane says that the address is now nobody's, or another pod's.
func (d *Destination) LacksPod(uid string) bool {
	switch {
	case d.Config == nil:
		return false
	case d.Config.Kind == mesh.Unowned:
		return !d.Config.Unmanaged
	default:
		present := podUID(d.Config)
		return present != "" && present != uid
	}
}
