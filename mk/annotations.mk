.PHONY: annotations-page
annotations-page: ## write docs/annotations.md from the annotation table
	go test ./internal/contract/policy -run TestReferencePageIsCurrent -update
