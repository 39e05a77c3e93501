package ecosystem

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/klamm-io/klamm/internal/rig"
)

// postgres is a server of the test's own, with logical replication, that trusts the user "postgres".
type postgres struct {
	bin, host, port string
}

func startPostgres(t *testing.T) *postgres {
	t.Helper()
	bin, err := rig.Output(exec.CommandContext(t.Context(), "pg_config", "--bindir"))
	must(t, err)
	db := &postgres{bin: strings.TrimSpace(bin)}
	db.host, db.port, err = net.SplitHostPort(freeAddr(t))
	must(t, err)

	dir, err := os.MkdirTemp("", "postgres-") // Another user could not reach a folder inside t.TempDir.
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	var user []string
	if os.Geteuid() == 0 { // PostgreSQL refuses to run as root.
		const nobody = 65534
		must(t, os.Chown(dir, nobody, nobody))
		user = []string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--pdeathsig=QUIT"}
	}
	command := func(name string, args ...string) []string {
		return slices.Concat(user, []string{filepath.Join(db.bin, name), "-D", dir}, args)
	}

	argv := command("initdb", "--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-locale")
	initdb := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	initdb.Dir = dir
	_, err = rig.Output(initdb)
	must(t, err)
	server := startProgram(t, "postgres", command("postgres", "-h", db.host, "-p", db.port, "-k", "", "-F", "-c", "wal_level=logical")...)
	t.Cleanup(func() { server.end(syscall.SIGQUIT) }) // That way it ends its children.
	eventually(t, func(ctx context.Context) error { return db.run(ctx, "SELECT 1") })
	return db
}

func (db *postgres) run(ctx context.Context, sql string) error {
	_, err := rig.Output(exec.CommandContext(ctx, filepath.Join(db.bin, "psql"),
		"--no-psqlrc", "--host", db.host, "--port", db.port, "--username", "postgres", "--command", sql))
	return err
}
