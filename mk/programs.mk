.PHONY: e2e-programs
e2e-programs: test-tools ## Compare PostgreSQL, MariaDB, Sentinel and other real programs without sidecars and with them
	go test -vet=off -count=1 -timeout 10m ./e2e/programs -slow
