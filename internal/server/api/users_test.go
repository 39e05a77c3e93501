package api_test

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/sasl"
	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/testcluster"
)

type (
	userUpsertion = kmsg.AlterUserSCRAMCredentialsRequestUpsertion
	userDeletion  = kmsg.AlterUserSCRAMCredentialsRequestDeletion
)

func upsertionOf(t *testing.T, name, password string) userUpsertion {
	t.Helper()
	salt := sasl.NewSalt()
	salted, err := sasl.SaltPassword(sasl.NameSCRAM256, password, salt, 4097)
	if err != nil {
		t.Fatal(err)
	}
	return userUpsertion{Name: name, Mechanism: 1, Iterations: 4097, Salt: salt, SaltedPassword: salted}
}

func userOutcome(name string, code int16) string {
	if code == 0 {
		return fmt.Sprintf("%.10s", name)
	}
	return fmt.Sprintf("%.10s:%s", name, kerr.TypedErrorForCode(code).Message)
}

func wantUsersAltered(t *testing.T, c *nodetest.Conn, deletions []userDeletion, upsertions []userUpsertion, want ...string) {
	t.Helper()
	var got []string
	req := &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: deletions, Upsertions: upsertions}
	for _, r := range nodetest.Ask[*kmsg.AlterUserSCRAMCredentialsResponse](c, req).Results {
		got = append(got, userOutcome(r.User, r.ErrorCode))
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("got  %v\nwant %v", got, want)
	}
}

func wantUsers(t *testing.T, c *nodetest.Conn, want string, names ...string) {
	t.Helper()
	req := new(kmsg.DescribeUserSCRAMCredentialsRequest)
	for _, name := range names {
		req.Users = append(req.Users, kmsg.DescribeUserSCRAMCredentialsRequestUser{Name: name})
	}
	var got []string
	for _, r := range nodetest.Ask[*kmsg.DescribeUserSCRAMCredentialsResponse](c, req).Results {
		got = append(got, userOutcome(r.User, r.ErrorCode))
		for _, info := range r.CredentialInfos {
			got = append(got, fmt.Sprintf("%d/%d", info.Mechanism, info.Iterations))
		}
	}
	if strings.Join(got, " ") != want {
		t.Fatalf("got  %s\nwant %s", strings.Join(got, " "), want)
	}
}

func TestEachChangeToAUserStandsOrFallsAlone(t *testing.T) {
	withSASL(t, func(t *testing.T, m *nodetest.Machine) {
		admin, good := loggedInAs(t, m.Dial(), adminByPlain), upsertionOf(t, "carol", "secret")
		like := func(name string, change func(*userUpsertion)) userUpsertion {
			u := good
			u.Name = name
			change(&u)
			return u
		}
		same := func(*userUpsertion) {}
		wantUsersAltered(t, loggedInAs(t, m.Dial(), sasl.Plain("bob", "bob-secret")), []userDeletion{{Name: "admin", Mechanism: 1}},
			[]userUpsertion{like("eve", same)}, "admin:CLUSTER_AUTHORIZATION_FAILED", "eve:CLUSTER_AUTHORIZATION_FAILED")
		wantUsersAltered(t, admin,
			[]userDeletion{{Name: "bob", Mechanism: 2}, {Name: "nobody", Mechanism: 1}, {Name: "admin", Mechanism: 2}, {Name: "odd"}},
			[]userUpsertion{
				good, like("admin", same), like("", same), like(strings.Repeat("n", 256), same),
				like("md5", func(u *userUpsertion) { u.Mechanism = 3 }),
				like("few", func(u *userUpsertion) { u.Iterations = 4095 }),
				like("many", func(u *userUpsertion) { u.Iterations = 16385 }),
				like("bland", func(u *userUpsertion) { u.Salt = nil }),
				like("salty", func(u *userUpsertion) { u.Salt = make([]byte, 257) }),
				like("short", func(u *userUpsertion) { u.Mechanism = 2 }),
			},
			"bob", "nobody:RESOURCE_NOT_FOUND", "admin:DUPLICATE_RESOURCE", "odd:UNSUPPORTED_SASL_MECHANISM",
			"carol", ":UNACCEPTABLE_CREDENTIAL", "nnnnnnnnnn:UNACCEPTABLE_CREDENTIAL", "md5:UNSUPPORTED_SASL_MECHANISM",
			"few:UNACCEPTABLE_CREDENTIAL", "many:UNACCEPTABLE_CREDENTIAL", "bland:UNACCEPTABLE_CREDENTIAL",
			"salty:UNACCEPTABLE_CREDENTIAL", "short:UNACCEPTABLE_CREDENTIAL")
		loggedInAs(t, m.Dial(), sasl.SCRAM(sasl.NameSCRAM256, "carol", "secret"))
		wantUsers(t, admin, "admin 1/4096 2/4096 bob 1/4096 carol 1/4097")
		wantUsers(t, admin, "carol 1/4097 bob:DUPLICATE_RESOURCE few:RESOURCE_NOT_FOUND", "carol", "bob", "few", "bob")
	})
}

func TestFirstUsersThatWereChangedOrDeletedDoNotComeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		m := nodetest.New(t, saslSettings())
		m.Options.Logger = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
		m.MustBoot()
		admin := loggedInAs(t, m.Dial(), adminByPlain)
		wantUsersAltered(t, admin, []userDeletion{{Name: "bob", Mechanism: 1}}, []userUpsertion{upsertionOf(t, "admin", "new-secret")}, "bob", "admin")
		wantUsersAltered(t, admin, []userDeletion{{Name: "bob", Mechanism: 2}}, nil, "bob")
		m.Crash(1)
		m.MustBoot()
		wantLoginRefused(t, m.Dial(), adminByPlain)
		wantLoginRefused(t, m.Dial(), sasl.Plain("bob", "bob-secret"))
		loggedInAs(t, m.Dial(), sasl.Plain("admin", "new-secret"))
		if err := m.Stop(); err != nil || strings.Contains(log.String(), "-secret") || strings.Count(log.String(), "a login failed") != 2 {
			t.Errorf("want a clean stop, and a line for each failure with no password; got %v and:\n%s", err, &log)
		}
	})
}

func TestAClusterSharesItsUsersAndAStartingNodeAdmitsNoOldOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		settings := saslSettings("cluster.secret=sixteen characters", "inter.broker.listener.name=IN",
			"listener.security.protocol.map=IN:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT")
		delete(settings, "listeners")
		cluster := testcluster.Start(t, testcluster.Options{Nodes: 3, Settings: settings})
		dial := func(id int32) *nodetest.Conn {
			conn, err := cluster.Dial(t.Context(), "tcp", cluster.Addr(id))
			if err != nil {
				t.Fatal(err)
			}
			return nodetest.NewConn(t, conn)
		}
		for _, id := range cluster.Nodes() {
			loggedInAs(t, dial(id), adminByPlain)
		}
		follower := cluster.Controller()%3 + 1
		wantUsersAltered(t, loggedInAs(t, dial(follower), adminByPlain), nil, []userUpsertion{upsertionOf(t, "admin", "new")}, "admin")
		loggedInAs(t, dial(follower), sasl.Plain("admin", "new"))

		cluster.Isolate(follower)
		cluster.Wipe(follower)
		cluster.Restart(follower)
		time.Sleep(time.Second)
		early := loggedInAs(t, dial(follower), adminByPlain) // It knows only its settings.
		cluster.Heal()
		cluster.WaitHealthy()
		early.Send(askAboutUsers)
		wantHungUp(t, early)
		wantLoginRefused(t, dial(follower), adminByPlain)
	})
}
