.PHONY: conformance conformance-build

CONFORMANCE_REPORT := $(CURDIR)/bin/conformance-report.yaml
# An archive of the real echo-advanced image. Without one, e2e/cluster/testecho stands in for it.
ECHO_ARCHIVE ?=

conformance-build:
	go build -o bin/ ./e2e/cluster/testecho
	go -C e2e/conformance test -tags $(TAGS),cluster -vet=off -c -o $(CURDIR)/bin/conformance.test

conformance: images testnode conformance-build ## Run the Gateway API's mesh tests on a real node, and write their report (needs root)
	go test -tags $(TAGS),cluster -c -o bin/cluster.test ./e2e/cluster
	@# This empties the last run's report, and keeps the file the user's although root writes it.
	@: >$(CONFORMANCE_REPORT)
	cd e2e/cluster && $(testnode) run ../../bin/cluster.test -test.v -test.timeout 15m -test.run '^TestGatewayAPI$$' -test.parallel 2 \
		-registry '$(REGISTRY)' -tag '$(TAG)' -echo-archive '$(abspath $(ECHO_ARCHIVE))' -conformance-report $(CONFORMANCE_REPORT) \
		-conformance-crds "$$(go -C ../conformance list -m -f '{{.Dir}}' sigs.k8s.io/gateway-api)/config/crd/standard" -- $(ARGS)
	@cat $(CONFORMANCE_REPORT)
