package check

import "testing"

func TestFindsMistakesInAccessRules(t *testing.T) {
	const files = `apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels: {outrigger.dev/inject: enabled}
  annotations:
    outrigger.dev/allow: |
      - from: [shop/frontnd, shop/default, elsewhere/unknown]
      - {pods: app=web, from: [shop/*], ports: [9090]}
      - {pods: app=web, from: [10.0.0.0/8], ports: 80}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: frontend, namespace: shop}}
---
apiVersion: v1
kind: Pod
metadata:
  name: web
  namespace: shop
  labels: {app: web}
  annotations: {outrigger.dev/skip-inbound-ports: "9090", outrigger.dev/mtls: strict}
spec: {containers: [{name: web}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: db
  namespace: shop
  annotations:
    outrigger.dev/rate-limit: |
      - rate: 20/s
        pth: [/search]
spec: {containers: [{name: db}]}
`
	expect(t, []string{"-"}, files, 1,
		"<stdin>:7: warning: Namespace shop: outrigger.dev/allow names shop/frontnd, but there is no such ServiceAccount: did you mean shop/frontend?",
		"<stdin>:20: warning: Pod shop/web: the allow rule {from: [shop/frontnd, shop/default, elsewhere/unknown]} does not cover the ports 9090",
		"<stdin>:20: warning: Pod shop/web: the allow rule {pods: app=web, from: [shop/*], ports: [9090]} is void on port 9090",
		"<stdin>:20: warning: Pod shop/web: the allow rule {pods: app=web, from: [10.0.0.0/8], ports: [80]} admits nobody by address",
		`<stdin>:31: error: Pod shop/db: outrigger.dev/rate-limit: line 2: unknown field "pth": did you mean "paths"?`,
		"3 objects checked: 1 error, 4 warnings")
}
