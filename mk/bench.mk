.PHONY: bench

bench: build ## Measure beside the last release, HAProxy and nginx (ARGS='--help' lists the options)
	@scripts/need apt:iptables=iptables apt:nftables=nft apt:haproxy=haproxy apt:nginx=nginx apt:wrk=wrk apt:nghttp2-client=h2load \
		apt:libnginx-mod-stream=/usr/lib/nginx/modules/ngx_stream_module.so
	@go build -o bin/bench ./bench
	@bin/bench $(ARGS)
