package report

import "net/netip"

// Transparency says which of the rules that hide the sidecar from the application were found to work.
// An older init installs none of them, and a kernel may lack the modules for some.
type Transparency struct {
	// Tested is false until the redirects work. Only CallerAddress means anything before that.
	Tested bool
	// Present holds the families in which the pod has a routable address.
	Present Families
	// CallerAddress lets the application see who called it.
	CallerAddress Families
	// LinkLocalCallers extends that to calls from or to an IPv6 link-local address.
	LinkLocalCallers bool
	// ClosedPorts refuses connections to ports on which the application does not listen.
	ClosedPorts Families
	// DownDestinations refuses the application's connections to destinations that are down.
	DownDestinations Families
}

// ShowsCaller reports whether the application can be shown a caller who dialled the pod's address own.
func (t *Transparency) ShowsCaller(caller, own netip.Addr) bool {
	if caller.Is6() && (caller.IsLinkLocalUnicast() || own.IsLinkLocalUnicast()) {
		return t.LinkLocalCallers
	}
	return t.CallerAddress.Has(caller)
}

// Families is a set of IP versions.
type Families uint8

// The members of Families.
const (
	IPv4 Families = 1 << iota
	IPv6
)

// FamilyOf returns the set that holds just an address's family.
func FamilyOf(address netip.Addr) Families {
	if address.Unmap().Is4() {
		return IPv4
	}
	return IPv6
}

// Has reports whether the set holds an address's family.
func (f Families) Has(address netip.Addr) bool { return f&FamilyOf(address) != 0 }

func (f Families) String() string {
	return [...]string{"no family", "IPv4", "IPv6", "IPv4 and IPv6"}[f]
}
