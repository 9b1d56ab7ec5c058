package dataplane

import "github.com/outrigger-mesh/outrigger/internal/contract/report"

// SetTransparency says which of the rules that hide the sidecar may be relied on.
func (p *Proxy) SetTransparency(rules report.Transparency) {
	p.apply(func() {
		p.pod.Transparency = rules
		p.outbound.Gate().Enable(rules.DownDestinations)
	})
}
