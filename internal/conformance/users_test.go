package conformance

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/sha512"
	"hash"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
)

// scram is one of the two mechanisms.
type scram struct {
	name   string
	id     int8
	digest func() hash.Hash
}

var (
	scram256 = scram{"SCRAM-SHA-256", 1, sha256.New}
	scram512 = scram{"SCRAM-SHA-512", 2, sha512.New}
)

func (c *client) salted(s scram, password string, salt []byte, iterations int) []byte {
	c.Helper()
	key, err := pbkdf2.Key(s.digest, password, salt, iterations, s.digest().Size())
	c.check(err)
	return key
}

type (
	alteration = kmsg.AlterUserSCRAMCredentialsRequest
	upsertion  = kmsg.AlterUserSCRAMCredentialsRequestUpsertion
	deletion   = kmsg.AlterUserSCRAMCredentialsRequestDeletion
)

func (c *client) credential(s scram, user, password string) upsertion {
	c.Helper()
	salt := []byte("salt of " + user)
	return upsertion{Name: user, Mechanism: s.id, Iterations: 4096, Salt: salt, SaltedPassword: c.salted(s, password, salt, 4096)}
}

func upsertRequest(upsertions ...upsertion) *alteration {
	return &alteration{Upsertions: upsertions}
}

func describeUsersRequest(users ...string) *kmsg.DescribeUserSCRAMCredentialsRequest {
	req := new(kmsg.DescribeUserSCRAMCredentialsRequest)
	for _, user := range users {
		req.Users = append(req.Users, kmsg.DescribeUserSCRAMCredentialsRequestUser{Name: user})
	}
	return req
}

// upsert stores a credential, and waits until it is described.
func (c *client) upsert(u upsertion) {
	c.Helper()
	c.ok("AlterUserScramCredentials", only(c, call(c, 0, upsertRequest(u)).Results).ErrorCode)
	c.await("the credential", func() bool { return c.iterationsOf(u.Name)[u.Mechanism] == u.Iterations })
}

// iterationsOf returns a user's credentials by mechanism.
func (c *client) iterationsOf(user string) map[int8]int32 {
	c.Helper()
	all := map[int8]int32{}
	for _, info := range only(c, call(c, 0, describeUsersRequest(user)).Results).CredentialInfos {
		all[info.Mechanism] = info.Iterations
	}
	return all
}

func TestStoredCredentialLogsInUntilItIsReplacedOrDeleted(t *testing.T) {
	a, user := strict.parallel(t), newName()+",a=b"
	accepts := func(l login) bool { return a.connect(rig.SASLPlaintext).tryLogin(l).ErrorCode == 0 }
	first, second := scram256.login(user, alicePassword), scram256.login(user, bobPassword)

	a.upsert(a.credential(scram256, user, alicePassword))
	a.await("the password to work", func() bool { return accepts(first) })
	session := a.connect(rig.SASLPlaintext).logIn(first)
	want(a.client, "the other mechanism", accepts(scram512.login(user, alicePassword)), false)

	a.upsert(a.credential(scram256, user, bobPassword))
	a.await("the new password to work", func() bool { return accepts(second) })
	want(a.client, "the old password", accepts(first), false)

	a.upsert(a.credential(scram512, user, bobPassword))
	want(a.client, "credentials", a.iterationsOf(user), map[int8]int32{scram256.id: 4096, scram512.id: 4096})
	want(a.client, "deleting", errorsIn(call(a.client, 0, deleteUserRequest(user, scram256.id))), nil)
	a.await("the password to fail", func() bool { return !accepts(second) })
	want(a.client, "credentials", a.iterationsOf(user), map[int8]int32{scram512.id: 4096})
	session.nodeID() // A session outlives its credential.
}

func deleteUserRequest(user string, mechanism int8) *alteration {
	return &alteration{Deletions: []deletion{{Name: user, Mechanism: mechanism}}}
}

func TestBadCredentialFailsOnlyItsUser(t *testing.T) {
	c := parallel(t)
	good := c.credential(scram256, "", alicePassword)
	for what, test := range map[string]struct {
		spoil func(req *alteration, u *upsertion)
		code  *kerr.Error
	}{
		"no name":              {func(_ *alteration, u *upsertion) { u.Name = "" }, kerr.UnacceptableCredential},
		"too few iterations":   {func(_ *alteration, u *upsertion) { u.Iterations = 4095 }, kerr.UnacceptableCredential},
		"too many iterations":  {func(_ *alteration, u *upsertion) { u.Iterations = 16385 }, kerr.UnacceptableCredential},
		"an unknown mechanism": {func(_ *alteration, u *upsertion) { u.Mechanism = 3 }, kerr.UnsupportedSaslMechanism},
		"a user twice":         {func(req *alteration, u *upsertion) { req.Upsertions = append(req.Upsertions, *u) }, kerr.DuplicateResource},
	} {
		bad, neighbour, req := good, good, new(alteration)
		bad.Name, neighbour.Name = newName(), newName()
		test.spoil(req, &bad)
		req.Upsertions = append(req.Upsertions, bad, neighbour)
		got := map[string]string{}
		for _, result := range call(c, 0, req).Results {
			got[result.User] = codeName(result.ErrorCode)
		}
		want(c, what, got, map[string]string{bad.Name: test.code.Message, neighbour.Name: none.Message})
		c.await("the neighbour", func() bool { return len(c.iterationsOf(neighbour.Name)) == 1 })
		want(c, what+": stored", c.iterationsOf(bad.Name), nil)
	}
	c.wantCode("deleting none", only(c, call(c, 0, deleteUserRequest(newName(), scram256.id)).Results).ErrorCode, kerr.ResourceNotFound)
}

func TestUsersAreDescribedByNameOrAll(t *testing.T) {
	c, user, absent := parallel(t), newName(), newName()
	c.upsert(c.credential(scram512, user, alicePassword))
	want(c, "all", named(call(c, 0, describeUsersRequest()), user, absent), []string{user})
	c.wantCode("an unknown user", only(c, call(c, 0, describeUsersRequest(absent)).Results).ErrorCode, kerr.ResourceNotFound)
	c.wantCode("a user twice", only(c, call(c, 0, describeUsersRequest(user, user)).Results).ErrorCode, kerr.DuplicateResource)
}
