package metadata

import (
	"errors"
	"fmt"
	"iter"
)

// User is someone who may log in with a password.
type User struct {
	Name string
	// Credentials has at most one for each mechanism, and the one that was set last at its end.
	Credentials []Credential
}

// Credential is what a server keeps of a password for one SCRAM mechanism (RFC 5802). It is not enough to log in with.
type Credential struct {
	Mechanism                  string
	Iterations                 int32
	Salt, StoredKey, ServerKey string
}

// Format keeps the keys out of what is printed.
func (c Credential) Format(f fmt.State, _ rune) {
	fmt.Fprintf(f, "%s(%d iterations)", c.Mechanism, c.Iterations)
}

// Credential returns the user's credential for a mechanism, if there is one.
func (u User) Credential(mechanism string) (Credential, bool) {
	for _, c := range u.Credentials {
		if c.Mechanism == mechanism {
			return c, true
		}
	}
	return Credential{}, false
}

// User returns the named user, who has no credentials if there is none.
func (im *Image) User(name string) User {
	credentials, _ := im.users.get(name)
	return User{name, credentials}
}

// Users yields every user, in order of name.
func (im *Image) Users() iter.Seq[User] {
	return func(yield func(User) bool) {
		im.users.all(func(name string, credentials []Credential) bool { return yield(User{name, credentials}) })
	}
}

// UserCount returns the number of users.
func (im *Image) UserCount() int { return im.users.len() }

// HasHadUsers reports whether the cluster has ever had a user, even if all have been deleted since.
func (im *Image) HasHadUsers() bool { return im.saltKey != "" }

// SaltKey returns the secret from which every node makes up the same salt for a user who does not exist.
// It is empty until the cluster has had users.
func (im *Image) SaltKey() string { return im.saltKey }

// userRecords returns the users' part of a snapshot.
func (im *Image) userRecords() []Record {
	if !im.HasHadUsers() {
		return nil
	}
	records := []Record{&SaltKeyRecord{im.saltKey}}
	for user := range im.Users() {
		records = append(records, &UserRecord{user})
	}
	return records
}

// SaltKeyRecord sets [Image.SaltKey]. It comes once, before the first user.
type SaltKeyRecord struct{ Key string }

func (*SaltKeyRecord) kind() kind { return saltKeyV0 }

func (r *SaltKeyRecord) code(c *codec) { c.string(&r.Key) }

func (r *SaltKeyRecord) apply(d *draft) error {
	if d.HasHadUsers() || r.Key == "" {
		return errors.New("the key for made-up salts is empty, or is set twice")
	}
	d.saltKey = r.Key
	return nil
}

// UserRecord replaces all of a user's credentials. With none, it deletes the user.
type UserRecord struct{ User }

func (*UserRecord) kind() kind { return userV0 }

func (r *UserRecord) code(c *codec) {
	c.string(&r.Name)
	codeList(c, &r.Credentials, func(c *codec, credential *Credential) {
		c.string(&credential.Mechanism)
		c.int32(&credential.Iterations)
		c.string(&credential.Salt)
		c.string(&credential.StoredKey)
		c.string(&credential.ServerKey)
	})
}

func (r *UserRecord) apply(d *draft) error {
	switch {
	case !d.HasHadUsers():
		return fmt.Errorf("user %q comes before the key for made-up salts", r.Name)
	case len(r.Credentials) == 0:
		d.users.delete(r.Name)
	default:
		d.users.set(r.Name, r.Credentials)
	}
	return nil
}
