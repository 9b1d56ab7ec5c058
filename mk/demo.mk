.PHONY: demo

demo: PGO = off
demo: build ## Run real traffic without and with sidecars, and print what was measured (DASHBOARD=1 leaves a lab running and opens its dashboard)
	@scripts/need apt:iptables=iptables
	@bin/outrigger demo $(if $(filter-out 0 false no,$(DASHBOARD)),--dashboard)
