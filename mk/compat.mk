.PHONY: compat released

RUN ?= .

compat: browser ## Check today's code against the last release (RUN=pattern selects tests)
	@scripts/need apt:git=git apt:iptables=iptables conda:etcd=etcd conda:kubernetes-server=$(KUBERNETES)=kube-apiserver
	go test -tags $(TAGS),compat -count=1 ./e2e/compat -run '$(RUN)' $(ARGS)

released: ## Build the last release from git history, and print the folder of its programs
	@go run ./e2e/compat/released
