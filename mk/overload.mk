.PHONY: bench-overload

bench-overload: ## Measure hedge and shed beside the same load without them, with real processes (1 min)
	@scripts/need apt:iptables=iptables apt:iproute2=ip apt:util-linux=setpriv
	go test ./bench/overload -run '^$$' -bench . -benchtime 1x $(ARGS)
