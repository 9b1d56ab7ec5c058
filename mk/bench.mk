.PHONY: bench pgo

bench: build ## Measure beside the last release, HAProxy and nginx (ARGS='--help' lists the options)
	@scripts/need apt:iptables=iptables apt:nftables=nft apt:haproxy=haproxy apt:nginx=nginx apt:wrk=wrk apt:nghttp2-client=h2load \
		apt:libnginx-mod-stream=/usr/lib/nginx/modules/ngx_stream_module.so
	@go build -o bin/bench ./bench
	@bin/bench $(ARGS)

pgo: ## Renew the CPU profile for which the sidecar is optimised; do so when the request path has changed much
	rm -rf bin/profiles
	$(MAKE) bench ARGS='--workloads http1,http2,connect --contenders outrigger --rounds 0 --duration 30s --profile $(CURDIR)/bin/profiles'
	go tool pprof -proto -output cmd/sidecar/cpu.pgo bin/profiles/*.prof
