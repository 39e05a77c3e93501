package controller

import (
	"context"
	"crypto/rand"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

// Every node holds all users in memory.
const (
	maxUsers         = 50_000
	maxUserNameBytes = 255
)

// maxLoggedUsers bounds the users that one line of the log names.
const maxLoggedUsers = 20

// AlterUsersRequest asks for changes to users. It names each at most once.
type AlterUsersRequest struct{ Changes []UserChange }

// UserChange gives a user a credential or, with Delete, takes away the one for its mechanism.
type UserChange struct {
	Name       string
	Credential metadata.Credential
	Delete     bool
}

// FirstUsersRequest holds the users that a node's settings ask for.
type FirstUsersRequest struct{ Users []metadata.User }

// AlterUsers makes each change that it can.
func (c *Controller) AlterUsers(ctx context.Context, req AlterUsersRequest) (Outcomes, error) {
	saltKey := rand.Text()
	outcomes, err := answer(ctx, c, func(d *draft) (Outcomes, error) { return d.alterUsers(req.Changes, saltKey) })
	var changed []string
	for i, err := range outcomes.Errs {
		if err == nil {
			changed = append(changed, req.Changes[i].Name)
		}
	}
	c.logUsers("changed the credentials of users", changed)
	return outcomes, err
}

// AddFirstUsers adds all of the users if the cluster has never had any, and otherwise does nothing. So a user who
// was changed or deleted stays so, whatever a node's settings say.
func (c *Controller) AddFirstUsers(ctx context.Context, req FirstUsersRequest) (None, error) {
	saltKey := rand.Text()
	added, err := answer(ctx, c, func(d *draft) ([]string, error) { return d.addFirstUsers(req.Users, saltKey) })
	c.logUsers("added the cluster's first users", added)
	return None{}, err
}

func (c *Controller) logUsers(message string, names []string) {
	if len(names) > 0 {
		c.logger.Info(message, "users", len(names), "first", names[:min(len(names), maxLoggedUsers)])
	}
}

func (d *draft) addFirstUsers(users []metadata.User, saltKey string) (added []string, _ error) {
	if d.image.HasHadUsers() {
		return nil, nil
	}
	for _, user := range users {
		if err := admitUser(user.Name, len(added)); err != nil {
			return nil, err
		}
		d.putUser(user, saltKey)
		added = append(added, user.Name)
	}
	return added, d.checkSize()
}

func (d *draft) alterUsers(changes []UserChange, saltKey string) (Outcomes, error) {
	errs, count := make([]error, len(changes)), d.image.UserCount()
	for i, change := range changes {
		user := d.image.User(change.Name)
		isNew := len(user.Credentials) == 0
		if _, has := user.Credential(change.Credential.Mechanism); change.Delete && !has {
			errs[i] = wire.Errorf(kerr.ResourceNotFound, "the user has no %s credential to delete", change.Credential.Mechanism)
		} else if isNew {
			errs[i] = admitUser(change.Name, count)
		}
		if errs[i] != nil {
			continue
		}
		if isNew {
			count++
		}
		d.putUser(change.applyTo(user), saltKey)
	}
	return Outcomes{errs}, d.checkSize()
}

func (change UserChange) applyTo(user metadata.User) metadata.User {
	user.Credentials = slices.DeleteFunc(slices.Clone(user.Credentials), func(c metadata.Credential) bool {
		return c.Mechanism == change.Credential.Mechanism
	})
	if !change.Delete {
		user.Credentials = append(user.Credentials, change.Credential)
	}
	return user
}

// admitUser says why a cluster that has count users cannot take one more, or returns nil.
func admitUser(name string, count int) error {
	switch {
	case len(name) > maxUserNameBytes:
		return wire.Errorf(kerr.UnacceptableCredential, "a user's name is %d bytes long; the limit is %d", len(name), maxUserNameBytes)
	case count >= maxUsers:
		return wire.Errorf(kerr.PolicyViolation, "the cluster has %d users, which is the limit; delete those that are gone", maxUsers)
	}
	return nil
}

// putUser uses saltKey only for the first user that the cluster ever has.
func (d *draft) putUser(user metadata.User, saltKey string) {
	if !d.image.HasHadUsers() {
		d.enact(&metadata.SaltKeyRecord{Key: saltKey})
	}
	d.add(&metadata.UserRecord{User: user})
}
