package controller

import (
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/metadata"
)

var someCredential = metadata.Credential{Mechanism: "SCRAM-SHA-256", Iterations: 1, Salt: "s", StoredKey: "a", ServerKey: "b"}

func (c *cluster) alterUsers(changes ...UserChange) (errs []error) {
	c.run(func(d *draft) {
		outcomes, err := d.alterUsers(changes, "key")
		c.must(err)
		errs = outcomes.Errs
	})
	return errs
}

func (c *cluster) addFirstUsers(names ...string) (added []string) {
	var users []metadata.User
	for _, name := range names {
		users = append(users, metadata.User{Name: name, Credentials: []metadata.Credential{someCredential}})
	}
	c.run(func(d *draft) {
		var err error
		added, err = d.addFirstUsers(users, "key")
		c.must(err)
	})
	return added
}

func TestFirstUsersAreOnlyForAClusterThatHasNeverHadAny(t *testing.T) {
	c := newCluster(t, 1)
	remove := UserChange{Name: "a", Credential: someCredential, Delete: true}
	wantErrors(t, c.alterUsers(remove), kerr.ResourceNotFound)
	if added := c.addFirstUsers("a"); len(added) != 1 {
		t.Fatalf("added %q, want a", added)
	}
	wantErrors(t, c.alterUsers(remove), nil)
	restored, err := metadata.Restore(c.image.Index, c.image.Snapshot())
	c.must(err)
	c.image = restored
	if added := c.addFirstUsers("a", "b"); added != nil || c.image.UserCount() != 0 {
		t.Errorf("added %q once the last user had gone", added)
	}
}

func TestUsersAreBounded(t *testing.T) {
	records, credentials := []metadata.Record{&metadata.SaltKeyRecord{Key: "key"}}, []metadata.Credential{someCredential}
	for i := range maxUsers - 1 {
		records = append(records, &metadata.UserRecord{User: metadata.User{Name: strconv.Itoa(i), Credentials: credentials}})
	}
	image, _, err := metadata.Empty().Apply(1, records...)
	if err != nil {
		t.Fatal(err)
	}
	set := func(name string) UserChange { return UserChange{Name: name, Credential: someCredential} }
	outcomes, err := newDraft(image).alterUsers([]UserChange{set("last"), set("one too many"), set("1")}, "")
	wantErrors(t, append(outcomes.Errs, err), nil, kerr.PolicyViolation, nil, nil)
}
