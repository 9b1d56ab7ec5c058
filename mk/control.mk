.PHONY: bench-control proto

bench-control: ## Measure the controller's push latency, CPU and memory with 200 and 2,000 xDS clients
	go build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/controller
	go run ./bench/control -controller bin/controller

proto: ## Write the Go code of the xDS metadata from its .proto file
	@scripts/need apt:protobuf-compiler=protoc
	go build -o bin/ google.golang.org/protobuf/cmd/protoc-gen-go
	protoc --plugin bin/protoc-gen-go --go_out . --go_opt paths=source_relative internal/contract/xdswire/metadatapb/metadata.proto
