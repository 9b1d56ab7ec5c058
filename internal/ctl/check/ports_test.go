package check

import (
	"fmt"
	"testing"
)

func TestAPortThatWillRefuseWhatItIsSaidToSpeakIsAWarning(t *testing.T) {
	const (
		plain  = "ports: [{name: http, containerPort: 8443}]"
		probed = plain + ", readinessProbe: {httpGet: {port: http, scheme: HTTPS}}"
		start  = "<stdin>:1: warning: Deployment web: port 8443 takes only plain HTTP because of "
	)
	for name, c := range map[string]struct{ container, servicePorts, want string }{
		"names that disagree": {plain, "{name: https, port: 443, targetPort: http}", start + `the container's port name "http", ` +
			`despite the name "https" of port 443 of Service web: if it speaks TLS or another protocol, set "appProtocol: https", or tcp, on port 443 of Service web`},
		"appProtocols that disagree": {plain, "{name: a, port: 80, targetPort: 8443, appProtocol: http}, {name: b, port: 8443, appProtocol: https}",
			start + `the appProtocol "http" of port 80 of Service web, despite the appProtocol "https" of port 8443 of Service web: ` +
				"if it speaks TLS or another protocol, change the appProtocol of port 80 of Service web"},
		"a name against another port's appProtocol": {plain, "{name: http, port: 80, targetPort: http}, {port: 8443, appProtocol: tls}",
			start + `the name "http" of port 80 of Service web, despite the appProtocol "tls" of port 8443 of Service web: ` +
				`if it speaks TLS or another protocol, set "appProtocol: https", or tcp, on port 80 of Service web`},
		"an appProtocol against a probe":   {probed, "{port: 8443, appProtocol: http}", start + `the appProtocol "http" of port 8443 of Service web, despite its HTTPS probe`},
		"an appProtocol settles it":        {plain, "{name: https, port: 443, targetPort: http, appProtocol: https}", ""},
		"an appProtocol settles it too":    {"ports: [{name: https, containerPort: 8443}]", "{port: 8443, appProtocol: http}", ""},
		"a probe settles it":               {probed, "{name: https, port: 443, targetPort: http}", ""},
		"the names are of different ports": {plain, "{name: https, port: 443, targetPort: 9443}", ""},
		"the other port is UDP":            {plain, "{name: https, port: 8443, protocol: UDP}", ""},
		"a port is still a variable":       {plain, "{name: https, port: $PORT}", ""},
	} {
		t.Run(name, func(t *testing.T) {
			text := fmt.Sprintf(`{kind: Deployment, metadata: {name: web}, spec: {template: {metadata: {labels: {app: web}}, spec: {containers: [{name: a, %s}]}}}}
---
{kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [%s]}}
---
{kind: Service, metadata: {name: other}, spec: {selector: {app: other}, ports: [{name: tls, port: 8443}]}}
---
{kind: Service, metadata: {name: web, namespace: other}, spec: {selector: {app: web}, ports: [{name: tls, port: 8443}]}}`, c.container, c.servicePorts)
			if c.want == "" {
				expect(t, []string{"-"}, text, 0, "4 objects checked: 0 errors, 0 warnings")
			} else {
				expect(t, []string{"-"}, text, 0, c.want, "4 objects checked: 0 errors, 1 warning")
			}
		})
	}
}
