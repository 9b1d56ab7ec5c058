# The chart's version names the images and the archives, so that the chart finds its images with no value set.
RELEASE := $(shell sed -n 's/^appVersion: *//p' deploy/chart/Chart.yaml)
REGISTRY ?= localhost/outrigger
TAG ?= $(RELEASE)
ARCHITECTURES ?= amd64 arm64

pack_images = go run ./deploy/images -registry '$(REGISTRY)' -tag '$(TAG)'

.PHONY: image-contents images push dist

image-contents: build
	@scripts/need apt:iptables=/usr/sbin/xtables-nft-multi
	go build -o bin/ ./deploy/sample

images: image-contents ## Write the images to bin/images.tar, with no Docker daemon
	$(pack_images) -archive bin/images.tar

push: image-contents ## Push the images: make push REGISTRY=registry.example.com/outrigger
	$(if $(filter file,$(origin REGISTRY)),$(error Name your registry: make push REGISTRY=registry.example.com/outrigger))
	$(pack_images) -push

dist: ## Write static binaries for amd64 and arm64, the packaged chart and checksums to dist/
	@scripts/need conda:kubernetes-helm=helm
	rm -rf dist
	set -e; for architecture in $(ARCHITECTURES); do \
		name=outrigger-$(RELEASE)-linux-$$architecture; \
		(export GOOS=linux GOARCH=$$architecture; $(call build_programs,dist/$$name/,$(LDFLAGS) -s -w)); \
		cp -R docs $(wildcard LICENSE README.md) dist/$$name/; \
		tar --create --gzip --file dist/$$name.tar.gz --directory dist --owner 0 --group 0 --sort name --remove-files $$name; \
	done
	helm package deploy/chart --destination dist
	cd dist && sha256sum *.tar.gz *.tgz >SHA256SUMS
