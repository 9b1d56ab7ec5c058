.PHONY: docs bench-map browser admin-test-tools screenshots

docs: annotations-page ## Write the generated parts of the manual
	go test ./internal/sidecar/telemetry ./internal/sidecar/admin -run TestTheManual -update

# Debian 12 has promtool only in the package of the Prometheus server, which would start if it were installed.
UNPACKED := $(TOOLS)-debian
export PATH := $(PATH):$(UNPACKED)/usr/bin

test-tools: admin-test-tools

# Without these programs their tests skip, and say so.
browser:
	@[ -n "$$CHROMIUM" ] || scripts/need apt:chromium=chromium || [ "$$CI" != true ]

e2e-cluster: browser

admin-test-tools: browser
	@command -v promtool >/dev/null || ( mkdir -p $(UNPACKED) && cd $(UNPACKED) && \
		{ apt-get -qq download promtool 2>/dev/null || apt-get -qq download prometheus; } && dpkg-deb -x ./*.deb . && rm ./*.deb ) || \
		[ "$$CI" != true ] || scripts/need apt:prometheus=promtool

screenshots: admin-test-tools ## Write pictures of the admin page, with 3 and with 500 backends, and of the dashboard to bin/screenshots
	mkdir -p bin/screenshots
	go test ./e2e/admin -count 1 -run 'TestThePageInABrowser|TestTheMapAndTheDashboard' -screenshots $(CURDIR)/bin/screenshots

bench-map: ## Time outrigger map against stand-ins for 500 sidecars and an API server
	go test ./internal/ctl/inspect -run '^$$' -bench MapOf500 -benchtime 5x
