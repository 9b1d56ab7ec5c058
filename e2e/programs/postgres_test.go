package programs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

const postgresPort = 5432

// pg returns the path of one of PostgreSQL's programs, which Debian keeps in a folder for each version.
func pg(t *testing.T, program string) string {
	t.Helper()
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres")
	if len(found) == 0 {
		harness.Cannot(t, "PostgreSQL is not installed; `make test-tools` installs it")
	}
	return filepath.Join(filepath.Dir(slices.Max(found)), program)
}

// emptyDatabase is made once and copied, since initdb takes more processor time than all the rest.
var emptyDatabase struct {
	once sync.Once
	err  error
}

func (h *host) initPostgres(rules string) {
	h.t.Helper()
	const folder = "/run/postgres-template"
	initdb := exec.Command(pg(h.t, "initdb"), "--no-sync", "--username=postgres", "--pwfile="+h.write("password", "secret"), folder)
	emptyDatabase.once.Do(func() {
		initdb.Dir, initdb.Env, initdb.Stderr = "/", []string{"LC_ALL=C"}, os.Stderr
		initdb.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
		emptyDatabase.err = errors.Join(os.Mkdir(folder, 0o700), os.Chown(folder, uid, uid), initdb.Run())
	})
	harness.Must(h.t, emptyDatabase.err)
	h.run("cp", "--archive", folder, h.path("data"))
	h.write("data/pg_hba.conf", "host all postgres 127.0.0.1/32 trust\n"+rules)
}

func (h *host) startPostgres() {
	h.t.Helper()
	server := h.serve(postgresPort, pg(h.t, "postgres"), "-D", h.path("data"), "-h", "*", "-k", h.dir)
	// If it were killed, its System V shared memory would stay on the machine.
	h.t.Cleanup(func() {
		harness.Must(h.t, server.Signal(syscall.SIGQUIT))
		_ = server.Wait(context.Background())
	})
	h.await("1", psql(h.t, "host=127.0.0.1 user=postgres", "select 1")...)
}

func psql(t *testing.T, connection string, commands ...string) []string {
	args := []string{pg(t, "psql"), "--no-password", "--no-align", "--tuples-only", "--quiet", "dbname=postgres " + connection}
	for _, command := range commands {
		args = append(args, "--command", command)
	}
	return args
}

func TestPostgresAppliesItsAddressRulesAndReplicates(t *testing.T) {
	slow(t)
	compare(t, nil, func(t *testing.T, s *setup) {
		primary, replica := s.server("primary"), s.server("replica")
		listed, stranger := s.client("listed"), s.client("stranger")
		primary.initPostgres(fmt.Sprintf(`
host all         postgres samehost trust
host all         reporter %s/32    trust
host replication postgres %s/32    trust
host all         postgres all      scram-sha-256
`, listed.ip(), replica.ip()))
		primary.startPostgres()
		const local = "host=127.0.0.1 user=postgres"
		primary.run(psql(t, local, "create role reporter login", "create table lines (line text)")...)

		const whoCalls = "select host(inet_client_addr()), host(inet_server_addr()), inet_server_port()"
		seenAs := func(caller *host) string { return caller.ip() + "|" + primary.ip() + "|5432" }
		service := "host=" + s.service(primary, "postgres", postgresPort)
		for _, to := range []string{service, "host=" + primary.ip()} {
			stranger.expectRefusal("no password supplied", psql(t, to+" user=postgres", whoCalls)...)
			stranger.expectRefusal(fmt.Sprintf("no pg_hba.conf entry for host %q", stranger.ip()), psql(t, to+" user=reporter", whoCalls)...)
			stranger.expect(seenAs(stranger), psql(t, to+" user=postgres password=secret", whoCalls)...)
			listed.expect(seenAs(listed), psql(t, to+" user=reporter", whoCalls)...)
			primary.expect("1", psql(t, "host="+primary.ip()+" user=postgres", "select 1")...)
		}

		replica.run(pg(t, "pg_basebackup"), "--no-password", "--no-sync", "--checkpoint=fast", "--write-recovery-conf",
			"--dbname", service+" user=postgres", "--pgdata", replica.path("data"))
		replica.startPostgres()
		primary.await("|streaming", psql(t, local, "select client_addr, state from pg_stat_replication")...)
		primary.expect(replica.ip(), psql(t, local, "select client_addr from pg_stat_replication")...)

		const login = " user=postgres password=secret"
		stranger.run(psql(t, service+login, `\copy lines from `+stranger.write("lines", largeText()))...)
		stranger.await(fmt.Sprint(strings.Count(largeText(), "\n")), psql(t, "host="+replica.ip()+login, "select count(*) from lines")...)
		stranger.expect(primary.ip(), psql(t, "host="+replica.ip()+","+primary.ip()+" target_session_attrs=read-write"+login, "select host(inet_server_addr())")...)

		// psql cancels a query on a second connection, on which it only writes.
		sleeper, err := listed.Start(listed.command(psql(t, service+" user=reporter", "select pg_sleep(600)")))
		harness.Must(t, err)
		primary.await("reporter", psql(t, local, "select usename from pg_stat_activity where wait_event = 'PgSleep'")...)
		harness.Must(t, sleeper.Signal(syscall.SIGINT))
		_ = sleeper.Wait(harness.Context(t))
		if log := sleeper.Log(); !strings.Contains(log, "canceling statement due to user request") {
			t.Errorf("the query was not cancelled: %s", log)
		}
	})
}

func TestPsqlTriesItsSecondHostWhenNothingListensOnTheFirst(t *testing.T) {
	slow(t)
	compare(t, nil, func(t *testing.T, s *setup) {
		down, up, caller := s.server("down"), s.server("up"), s.client("caller")
		up.initPostgres("host all postgres all trust\n")
		up.startPostgres()
		for _, hosts := range []string{
			down.ip() + "," + up.ip(),
			s.service(down, "postgres", postgresPort) + "," + s.service(up, "postgres", postgresPort),
		} {
			query := psql(t, "user=postgres host="+hosts, "select host(inet_server_addr())")
			if s.meshedClients {
				// The caller's sidecar has accepted the first connection by the time it learns that the host is down.
				_, _ = caller.try(query...)
			}
			caller.expect(up.ip(), query...)
		}
	})
}
