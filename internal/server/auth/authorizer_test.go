package auth

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

const (
	topic, group      = kmsg.ACLResourceTypeTopic, kmsg.ACLResourceTypeGroup
	literal, prefixed = kmsg.ACLResourcePatternTypeLiteral, kmsg.ACLResourcePatternTypePrefixed
	allow, deny       = kmsg.ACLPermissionTypeAllow, kmsg.ACLPermissionTypeDeny
	read              = kmsg.ACLOperationRead
)

func authorizerOf(image *metadata.Image, allowIfNoACL bool) *Authorizer {
	cfg := &config.Config{ACLs: config.ACLs{Enabled: true, AllowIfNoACL: allowIfNoACL, SuperUsers: []string{"User:root"}}}
	return NewAuthorizer(cfg, func() *metadata.Image { return image }, nil)
}

func imageOf(t rapid.TB, acls ...metadata.ACL) *metadata.Image {
	records := make([]metadata.Record, len(acls))
	for i, acl := range acls {
		records[i] = &metadata.ACLRecord{ACL: acl}
	}
	image, _, err := metadata.Empty().Apply(1, records...)
	if err != nil {
		t.Fatal(err)
	}
	return image
}

func mayRead(principal, host string, patternType kmsg.ACLResourcePatternType, name string) metadata.ACL {
	return metadata.ACL{
		Pattern: metadata.Pattern{Resource: topic, Type: patternType, Name: name}, Principal: principal,
		Rule: metadata.Rule{Host: host, Operation: read, Permission: allow},
	}
}

// model decides by reading every ACL.
type model struct {
	acls         []metadata.ACL
	allowIfNoACL bool
}

var (
	// hostsOf has the clients for which each host of an ACL stands.
	hostsOf = map[string][]string{"*": {"10.0.0.1", "10.1.0.1"}, "10.0.0.1": {"10.0.0.1"}, "10.1.0.0/16": {"10.1.0.1"}, "db1": nil}
	// impliedBy has the other operations whose right gives each.
	impliedBy = map[kmsg.ACLOperation][]kmsg.ACLOperation{
		kmsg.ACLOperationDescribe:        {read, kmsg.ACLOperationWrite, kmsg.ACLOperationDelete, kmsg.ACLOperationAlter},
		kmsg.ACLOperationDescribeConfigs: {kmsg.ACLOperationAlterConfigs},
	}
)

func (m model) allows(a Action) bool {
	if a.Principal == "User:root" {
		return true
	}
	guarded, allowed := false, false
	for _, acl := range m.acls {
		covers := acl.Type == literal && (acl.Name == a.Name || acl.Name == "*") || acl.Type == prefixed && strings.HasPrefix(a.Name, acl.Name)
		if acl.Resource != a.Resource || !covers {
			continue
		}
		guarded = true
		if acl.Principal != string(a.Principal) && acl.Principal != "User:*" || !slices.Contains(hostsOf[acl.Host], a.Host.String()) {
			continue
		}
		named := acl.Operation == a.Operation || acl.Operation == kmsg.ACLOperationAll
		if acl.Permission == deny && named {
			return false
		}
		allowed = allowed || acl.Permission == allow && (named || slices.Contains(impliedBy[a.Operation], acl.Operation))
	}
	return allowed || !guarded && m.allowIfNoACL
}

// anyName tries each name that an ACL has, and one beyond it that no other ACL can know.
func (m model) anyName(a Action, test func(Action) bool) bool {
	names := []string{"!"}
	for _, acl := range m.acls {
		names = append(names, acl.Name, acl.Name+"!")
	}
	return slices.ContainsFunc(names, func(name string) bool {
		a.Name = name
		return test(a)
	})
}

// allowsEvery counts on no resource's staying unguarded.
func (m model) allowsEvery(a Action) bool {
	m.allowIfNoACL = false
	return !m.anyName(a, func(a Action) bool { return !m.allows(a) })
}

func among[T any](t *rapid.T, label string, values ...T) T {
	return rapid.SampledFrom(values).Draw(t, label)
}

func drawOperation(t *rapid.T, first kmsg.ACLOperation) kmsg.ACLOperation {
	return kmsg.ACLOperation(rapid.IntRange(int(first), int(kmsg.ACLOperationAlterConfigs)).Draw(t, "operation"))
}

func drawACL(t *rapid.T) metadata.ACL {
	name := rapid.OneOf(rapid.StringMatching(`[ab]{1,4}`), rapid.StringMatching(`[ab]{1,2}|\*`)).Draw(t, "name")
	return metadata.ACL{
		Pattern:   metadata.Pattern{Resource: among(t, "resource", topic, group), Type: among(t, "type", literal, prefixed), Name: name},
		Principal: among(t, "principal", "User:a", "User:*", "User:b", "Group:*"),
		Rule: metadata.Rule{
			Host:      among(t, "host", "*", "*", "10.0.0.1", "10.1.0.0/16", "db1"),
			Operation: drawOperation(t, kmsg.ACLOperationAll), Permission: among(t, "permission", allow, allow, deny),
		},
	}
}

func TestDecisionsAreThoseOfReadingEveryACL(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m, image := model{allowIfNoACL: rapid.Bool().Draw(t, "allowIfNoACL")}, imageOf(t)
		for range rapid.IntRange(0, 120).Draw(t, "changes") {
			record := &metadata.ACLRecord{ACL: drawACL(t)}
			if len(m.acls) > 0 && among(t, "remove", false, false, false, true) {
				record.ACL = among(t, "removed", m.acls...)
			}
			if i := slices.Index(m.acls, record.ACL); i >= 0 {
				m.acls, record.Remove = slices.Delete(m.acls, i, i+1), true
			} else {
				m.acls = append(m.acls, record.ACL)
			}
			var err error
			if image, _, err = image.Apply(image.Index+1, record); err != nil {
				t.Fatal(err)
			}
		}
		authorizer := authorizerOf(image, m.allowIfNoACL)
		for range 40 {
			a := Action{
				Principal: among[Principal](t, "client", "User:a", "User:b", "User:c", "User:root"),
				Host:      netip.MustParseAddr(among(t, "from", hostsOf["*"]...)), Operation: drawOperation(t, read),
				Resource: among(t, "on", topic, group), Name: rapid.StringMatching(`[ab]{0,5}|\*a?`).Draw(t, "of"),
			}
			if got, want := authorizer.AllowsEvery(a), m.allowsEvery(a); got != want {
				t.Fatalf("AllowsEvery(%+v) = %v under %v", a, got, m.acls)
			}
			if got, want := authorizer.Allows(a), m.allows(a); got != want {
				t.Fatalf("Allows(%+v) = %v under %v", a, got, m.acls)
			}
			if got, want := authorizer.AllowsAny(a), m.anyName(a, m.allows); got != want {
				t.Fatalf("AllowsAny(%+v) = %v under %v", a, got, m.acls)
			}
		}
	})
}

func TestHostsMatchInAnySpelling(t *testing.T) {
	for _, test := range []struct {
		host, client string
		want         bool
	}{
		{"0:0:0:0:0:0:0:1", "::1", true},
		{"2001:DB8::1", "2001:db8::1", true},
		{"2001:db8::/32", "2001:db8:ffff::1", true},
		{"2001:db8::/32", "2001:db9::1", false},
		{"fe80::1", "fe80::1%eth0", true},
		{"::ffff:10.0.0.1", "10.0.0.1", true},
		{"::ffff:10.0.0.0/104", "10.9.9.9", true},
		{"10.0.0.7/24", "::ffff:10.0.0.255", true},
		{"10.0.0.0/24", "10.0.1.0", false},
		{"0.0.0.0/0", "::1", false},
		{"localhost", "127.0.0.1", false},
		{"10.0.0.1", "", false},
		{"*", "", true},
	} {
		client, _ := netip.ParseAddr(test.client)
		a := authorizerOf(imageOf(t, mayRead("User:a", test.host, literal, "t")), false)
		if got := a.Allows(Action{"User:a", client, read, topic, "t"}); got != test.want {
			t.Errorf("an ACL for %q lets in %q: %v, want %v", test.host, test.client, got, test.want)
		}
	}
}

func TestOnlySuperUsersPassBeforeThereIsAnImage(t *testing.T) {
	for _, image := range []*metadata.Image{nil, metadata.Empty()} {
		a := authorizerOf(image, true)
		for principal, want := range map[Principal]bool{"User:root": true, "User:a": false} {
			if action := (Action{Principal: principal, Operation: read, Resource: topic, Name: "t"}); a.Allows(action) != want || a.AllowsAny(action) != want {
				t.Errorf("%s passes: %v, want %v", principal, !want, want)
			}
		}
	}
}

// tenants has n ACLs, of as many principals, and an action that one of them allows.
func tenants(t rapid.TB, n int) (*Authorizer, Action) {
	acls := []metadata.ACL{mayRead("User:*", "*", prefixed, "public.")}
	for i := range n / 2 {
		name := fmt.Sprintf("team%d", i)
		acls = append(acls, mayRead("User:"+name, "10.0.0.0/8", prefixed, name+"."), mayRead("User:"+name, "*", literal, name+"-log"))
	}
	return authorizerOf(imageOf(t, acls...), true), Action{"User:team3", netip.MustParseAddr("10.0.0.1"), read, topic, "team3.orders"}
}

func TestDecisionsAllocateNothing(t *testing.T) {
	a, allowed := tenants(t, 1000)
	denied := allowed
	denied.Name = "team4.orders"
	if allocations := testing.AllocsPerRun(10, func() {
		if !a.Allows(allowed) || a.Allows(denied) || !a.AllowsAny(denied) {
			t.Error("a decision is wrong")
		}
	}); allocations > 0 {
		t.Errorf("decisions take %v allocations", allocations)
	}
}

func BenchmarkAllows(b *testing.B) {
	for _, n := range []int{10, 100_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			a, action := tenants(b, n)
			for b.Loop() {
				a.Allows(action)
			}
		})
	}
}

func TestANoisyClientCannotFloodTheLogOrHideAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		a := NewAuthorizer(&config.Config{}, nil, slog.New(slog.NewTextHandler(&log, nil)))
		wantLines := func(want int, last string) {
			t.Helper()
			if got := strings.Count(log.String(), "\n"); got != want || !strings.HasSuffix(log.String(), last+"\n") {
				t.Errorf("want %d lines that end with %s, got:\n%s", want, last, &log)
			}
			log.Reset()
		}
		action := Action{"User:a", netip.MustParseAddr("10.0.0.1"), read, topic, "two\nlines"}
		a.LogDenial(action, "Fetch")
		a.LogDenial(action, "Fetch")
		wantLines(1, `principal=User:a host=10.0.0.1 api=Fetch operation=READ resource=TOPIC name="two\nlines" not_logged_before=0`)
		for i := range 1000 {
			a.LogDenial(Action{Principal: "User:noisy", Name: fmt.Sprint(i)}, "Metadata")
		}
		wantLines(maxDenialLinesEach, "not_logged_before=0")
		a.LogDenial(Action{Principal: "User:b", Name: "t"}, "Fetch")
		wantLines(1, fmt.Sprint("name=t not_logged_before=", 1000-maxDenialLinesEach))

		time.Sleep(denialWindow)
		a.LogDenial(action, "Fetch")
		for i := range 1000 {
			a.LogDenial(Action{Principal: Principal(fmt.Sprint("User:", i))}, "Metadata")
		}
		wantLines(maxDenialLines, "not_logged_before=0")
	})
}
