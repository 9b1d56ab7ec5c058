.PHONY: soak

SOAK_TIME ?= 15m
SOAK_REQUESTS ?= 1000000
SEED ?= 1

soak: ## Compare a meshed and an unmeshed copy under seeded faults (SOAK_TIME=15m SOAK_REQUESTS=1000000 SEED=1 FAULTS=regexp)
	@scripts/need apt:iptables=iptables apt:nftables=nft apt:iproute2=ss
	go test -tags $(TAGS),soak -count=1 -v -timeout 0 ./e2e/soak -args -time $(SOAK_TIME) -requests $(SOAK_REQUESTS) -seed $(SEED) -faults '$(value FAULTS)'

.PHONY: soak-connections
soak-connections: ## Make 2,000 short Redis connections a second to one pod, for 10 minutes in each source-address mode
	@scripts/need apt:iptables=iptables apt:redis-server=redis-server apt:redis-tools=redis-cli
	go test -tags $(TAGS),soak -count=1 -v -timeout 0 ./e2e/limits -run Steady $(ARGS)
