package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/sasl"
)

// User is someone who can log in with SCRAM.
type User struct {
	Name string
	// Credentials are in order of mechanism.
	Credentials []Credential
}

// Credential says how the cluster keeps a user's password for one mechanism.
type Credential struct {
	Mechanism SCRAMMechanism
	// Iterations is how often the password is hashed, from 4,096 to 16,384. Zero means 4,096.
	Iterations int
}

// SCRAMMechanism is a kind of SCRAM.
type SCRAMMechanism string

// The mechanisms.
const (
	MechanismSCRAMSHA256 SCRAMMechanism = sasl.NameSCRAM256
	MechanismSCRAMSHA512 SCRAMMechanism = sasl.NameSCRAM512
)

// scramMechanisms are in the order of their codes, which start at 1.
var scramMechanisms = []SCRAMMechanism{MechanismSCRAMSHA256, MechanismSCRAMSHA512}

func (m SCRAMMechanism) code() int8 { return int8(slices.Index(scramMechanisms, m) + 1) }

func (c Credential) check() error {
	switch {
	case c.Mechanism.code() == 0:
		return fmt.Errorf("the mechanism %q is none of %v", c.Mechanism, scramMechanisms)
	case c.Iterations != 0 && (c.Iterations < sasl.MinIterations || c.Iterations > sasl.MaxIterations):
		return fmt.Errorf("the iterations must be from %d to %d, not %d", sasl.MinIterations, sasl.MaxIterations, c.Iterations)
	}
	return nil
}

// ListUsers returns the users that have SCRAM credentials, in order of name.
func (a *Admin) ListUsers(ctx context.Context) ([]User, error) {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	users, err := a.users(ctx, cluster.AnyBroker(), nil)
	if err != nil {
		return nil, fmt.Errorf("list users: %w", err)
	}
	return users, nil
}

// users describes those of the named users that exist, or with nil all.
func (a *Admin) users(ctx context.Context, route cluster.Route, named []kmsg.DescribeUserSCRAMCredentialsRequestUser) ([]User, error) {
	resp, err := cluster.Call(ctx, a.cluster, route, &kmsg.DescribeUserSCRAMCredentialsRequest{Users: named},
		func(r *kmsg.DescribeUserSCRAMCredentialsResponse) error {
			return cluster.Refusal(r.ErrorCode, r.ErrorMessage)
		})
	if err != nil {
		return nil, err
	}
	var users []User
	for _, result := range resp.Results {
		if err := cluster.Refusal(result.ErrorCode, result.ErrorMessage); errors.Is(err, ErrUnknownUser) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("user %q: %w", result.User, err)
		}
		user := User{Name: result.User}
		for _, mechanism := range scramMechanisms {
			for _, info := range result.CredentialInfos {
				if info.Mechanism == mechanism.code() {
					user.Credentials = append(user.Credentials, Credential{mechanism, int(info.Iterations)})
				}
			}
		}
		users = append(users, user)
	}
	slices.SortFunc(users, func(x, y User) int { return cmp.Compare(x.Name, y.Name) })
	return users, nil
}

// SetUser creates a user, or changes its password, for both mechanisms unless credentials are given. A mechanism that
// they leave out keeps the password that it had. Only a salted hash leaves this process.
//
// It waits until every broker that answers knows a new user. Brokers do not show a change of password, so the old one
// may work, and the new one not, for a moment longer. Connections that have logged in stay open.
func (a *Admin) SetUser(ctx context.Context, name, password string, credentials ...Credential) error {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	if len(credentials) == 0 {
		credentials = []Credential{{Mechanism: MechanismSCRAMSHA256}, {Mechanism: MechanismSCRAMSHA512}}
	}
	var upsertions []kmsg.AlterUserSCRAMCredentialsRequestUpsertion
	var wanted []Credential
	for _, c := range credentials {
		c.Iterations = cmp.Or(c.Iterations, sasl.MinIterations)
		upsertion, err := c.upsertion(name, password)
		if slices.ContainsFunc(wanted, c.sameMechanism) {
			err = fmt.Errorf("%s is named twice", c.Mechanism)
		}
		if err != nil {
			return fmt.Errorf("set user %q: %w", name, err)
		}
		upsertions, wanted = append(upsertions, upsertion), append(wanted, c)
	}
	for i, c := range wanted { // Kafka takes one change to a user in a request.
		if err := a.alterUser(ctx, &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: upsertions[i : i+1]}); err != nil {
			return fmt.Errorf("set user %q for %s: %w", name, c.Mechanism, err)
		}
	}
	a.awaitUser(ctx, name, func(has []Credential) bool {
		return !slices.ContainsFunc(wanted, func(c Credential) bool { return !slices.Contains(has, c) })
	})
	return nil
}

func (c Credential) sameMechanism(other Credential) bool { return c.Mechanism == other.Mechanism }

func (c Credential) upsertion(name, password string) (u kmsg.AlterUserSCRAMCredentialsRequestUpsertion, err error) {
	if name == "" || password == "" {
		return u, errors.New("neither the name nor the password may be empty")
	}
	if err := c.check(); err != nil {
		return u, err
	}
	u.Name, u.Mechanism, u.Iterations, u.Salt = name, c.Mechanism.code(), int32(c.Iterations), sasl.NewSalt()
	u.SaltedPassword, err = sasl.SaltPassword(string(c.Mechanism), password, u.Salt, c.Iterations)
	return u, err
}

// DeleteUser deletes a user's credentials, or just those for some mechanisms, and waits until every broker that answers
// has heard. It fails with [ErrUnknownUser] if there were none. The user's ACLs and quotas stay, and so do its connections.
func (a *Admin) DeleteUser(ctx context.Context, name string, mechanisms ...SCRAMMechanism) error {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	if len(mechanisms) == 0 {
		mechanisms = scramMechanisms
	}
	for _, m := range mechanisms {
		if err := (Credential{Mechanism: m}).check(); err != nil {
			return fmt.Errorf("delete user %q: %w", name, err)
		}
	}
	found := false
	for _, m := range mechanisms {
		deletions := []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: name, Mechanism: m.code()}}
		err := a.alterUser(ctx, &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: deletions})
		if found = found || err == nil; err != nil && !errors.Is(err, ErrUnknownUser) {
			return fmt.Errorf("delete user %q for %s: %w", name, m, err)
		}
	}
	if !found {
		return fmt.Errorf("delete user %q: %w", name, refusal(kerr.ResourceNotFound, "it has no credentials for %v", mechanisms))
	}
	a.awaitUser(ctx, name, func(has []Credential) bool {
		return !slices.ContainsFunc(has, func(c Credential) bool { return slices.Contains(mechanisms, c.Mechanism) })
	})
	return nil
}

// alterUser sends a request that has one change.
func (a *Admin) alterUser(ctx context.Context, req *kmsg.AlterUserSCRAMCredentialsRequest) error {
	return changeOnce(ctx, a, req, ErrUnknownUser, func(r *kmsg.AlterUserSCRAMCredentialsResponse) error {
		if len(r.Results) == 0 {
			return errLeftOut
		}
		return cluster.Refusal(r.Results[0].ErrorCode, r.Results[0].ErrorMessage)
	})
}

func (a *Admin) awaitUser(ctx context.Context, name string, wanted func(has []Credential) bool) {
	a.awaitSpread(ctx, "users", func(ctx context.Context, broker cluster.Route) (bool, error) {
		users, err := a.users(ctx, broker, []kmsg.DescribeUserSCRAMCredentialsRequestUser{{Name: name}})
		if len(users) == 0 {
			return wanted(nil), err
		}
		return wanted(users[0].Credentials), err
	})
}
