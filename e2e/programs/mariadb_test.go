package programs

import (
	"fmt"
	"testing"
)

func TestMariaDBKnowsItsAccountsByTheirHosts(t *testing.T) {
	slow(t)
	compare(t, []string{"mariadbd", "mariadb", "mariadb-install-db"}, func(t *testing.T, s *setup) {
		const port = 3306
		db, listed, stranger := s.server("db"), s.client("listed"), s.client("stranger")
		// The lab has no DNS, and keeps its files in memory.
		options := []string{"--no-defaults", "--datadir=" + db.path("data"), "--skip-name-resolve", "--innodb-log-file-size=4M"}
		db.run(append([]string{"mariadb-install-db"}, append(options, "--skip-test-db", "--auth-root-socket-user="+user)...)...)
		db.serve(port, append([]string{"mariadbd"}, append(options, "--socket="+db.path("socket"))...)...)
		sql := func(statements string, connection ...string) []string {
			return append([]string{"mariadb", "--no-defaults", "--batch", "--skip-column-names", "--execute", statements}, connection...)
		}
		local := "--socket=" + db.path("socket")
		db.await("1", sql("select 1", local)...)
		db.run(sql(fmt.Sprintf("create user reporter@'%s'; create user maintenance@'%s'; create user guest@'%%'", listed.ip(), db.ip()), local)...)

		for _, address := range []string{s.service(db, "", port), db.ip()} {
			to := "--host=" + address
			listed.expect("reporter@"+listed.ip(), sql("select current_user()", to, "--user=reporter")...)
			stranger.expect("guest@"+stranger.ip(), sql("select user()", to, "--user=guest")...)
			for _, account := range []string{"reporter", "maintenance"} {
				stranger.expectRefusal(fmt.Sprintf("Access denied for user '%s'@'%s'", account, stranger.ip()), sql("select 1", to, "--user="+account)...)
			}
		}
		// MariaDB blocks a host that abandons too many handshakes, so a sidecar should open no connection that its client did not.
		// It can when a caller's first handshake starts late, as on a busy machine, so only unmeshed clients are counted.
		if !s.meshedClients {
			db.expect("Aborted_connects\t4", sql("show global status like 'Aborted_connects'", local)...)
		}
	})
}
