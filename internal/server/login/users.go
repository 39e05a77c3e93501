package login

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"hash"
	"maps"
	"slices"
	"sync"

	"github.com/klamm-io/klamm/internal/sasl"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

var (
	errNoSuchUser    = errors.New("there is no such user")
	errWrongPassword = errors.New("the password is wrong")
)

// NewCredential returns what a server keeps of a salted password. The mechanism is one of SCRAM's.
func NewCredential(mechanism string, salt, saltedPassword []byte, iterations int32) metadata.Credential {
	h := sasl.Hash(mechanism)
	return metadata.Credential{
		Mechanism: mechanism, Iterations: iterations, Salt: string(salt),
		StoredKey: string(digest(h, sign(h, saltedPassword, "Client Key"))),
		ServerKey: string(sign(h, saltedPassword, "Server Key")),
	}
}

// derive is [NewCredential] for a password. It takes a millisecond or more.
func derive(mechanism, password string, salt []byte, iterations int32) (metadata.Credential, error) {
	salted, err := sasl.SaltPassword(mechanism, password, salt, int(iterations))
	if err != nil {
		return metadata.Credential{}, err
	}
	return NewCredential(mechanism, salt, salted, iterations), nil
}

// isPassword takes as long as [derive].
func isPassword(of metadata.Credential, password string) (bool, error) {
	got, err := derive(of.Mechanism, password, []byte(of.Salt), of.Iterations)
	return err == nil && hmac.Equal([]byte(got.StoredKey), []byte(of.StoredKey)), err
}

// credentialFor returns what a login is checked against. PLAIN goes by the credential that was set last, so that
// changing either one changes the password.
func credentialFor(user metadata.User, mechanism string) (metadata.Credential, bool) {
	if n := len(user.Credentials); n > 0 && mechanism == sasl.NamePlain {
		return user.Credentials[n-1], true
	}
	return user.Credential(mechanism)
}

func sign(h func() hash.Hash, key []byte, text string) []byte {
	mac := hmac.New(h, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

func digest(h func() hash.Hash, data []byte) []byte {
	sum := h()
	sum.Write(data)
	return sum.Sum(nil)
}

// users finds credentials in the metadata or, while the node starts, in its settings.
type users struct {
	image func() *metadata.Image
	// own are the users as which this node logs in to others, and first all that a new cluster is to have.
	own, first map[string]standIn
	passwords  map[string]config.Secret // Of the first.
	saltKey    string                   // Until the cluster has one.
}

// standIn is a user from the settings, whose password is hashed when it is first needed.
type standIn func() (metadata.User, error)

func newStandIn(name string, password config.Secret) standIn {
	return sync.OnceValues(func() (metadata.User, error) {
		user := metadata.User{Name: name}
		for _, mechanism := range []string{sasl.NameSCRAM256, sasl.NameSCRAM512} {
			credential, err := derive(mechanism, string(password), sasl.NewSalt(), sasl.MinIterations)
			if err != nil {
				return metadata.User{}, err
			}
			user.Credentials = append(user.Credentials, credential)
		}
		return user, nil
	})
}

func newUsers(cfg *config.Config, image func() *metadata.Image) *users {
	u := &users{image: image, own: map[string]standIn{}, passwords: cfg.FirstUsers, saltKey: rand.Text()}
	for _, dialing := range []config.Dialing{cfg.InterBroker, cfg.ToControllers} {
		if needsUser(cfg, dialing) {
			u.own[dialing.Login.Username] = newStandIn(dialing.Login.Username, dialing.Login.Password)
		}
	}
	u.first = maps.Clone(u.own)
	for name, password := range cfg.FirstUsers {
		u.first[name] = newStandIn(name, password)
	}
	return u
}

// needsUser reports whether other nodes will look for this node's login among the cluster's users.
func needsUser(cfg *config.Config, dialing config.Dialing) bool {
	switch {
	case dialing.Login == nil || cfg.ClusterSecret != "":
		return false
	case dialing.Login.Mechanism != sasl.NamePlain:
		return sasl.Hash(dialing.Login.Mechanism) != nil
	}
	return slices.ContainsFunc(cfg.Listeners, func(l config.Listener) bool {
		return l.Name == dialing.Listener && l.SASL != nil && len(l.SASL.PlainUsers) == 0
	})
}

// FirstUsers returns the users that the settings ask for, in order of name, or none if the cluster has had users.
// They include those as which the node logs in to others, which it could otherwise do only while they start.
func (l *Logins) FirstUsers() (first []metadata.User, _ error) {
	if l.users.image().HasHadUsers() {
		return nil, nil
	}
	for _, name := range slices.Sorted(maps.Keys(l.users.first)) {
		user, err := l.users.first[name]()
		if err != nil {
			return nil, err
		}
		first = append(first, user)
	}
	return first, nil
}

// find returns a user, who has no credentials if there is none.
func (u *users) find(name string, starting bool) (metadata.User, error) {
	image := u.image()
	if own := u.own[name]; own != nil && starting {
		return own()
	}
	if first := u.first[name]; first != nil && starting && !image.HasHadUsers() {
		return first()
	}
	return image.User(name), nil
}

// outdated is [Logins.Outdated] for a login that was checked against proved.
func (u *users) outdated(name, mechanism string, proved metadata.Credential) bool {
	now, exists := credentialFor(u.image().User(name), mechanism)
	switch {
	case u.own[name] != nil || now == proved:
		return false
	case !exists || u.first[name] == nil:
		return true
	}
	// A stand-in has a salt of its own, so only the password tells whether it agrees with the cluster.
	standIn, _ := u.first[name]()
	same, _ := isPassword(now, string(u.passwords[name]))
	return !same || !slices.Contains(standIn.Credentials, proved)
}

// decoy returns a credential for a user who has none. It is the same each time and on each node, as a real one is,
// and no password matches it.
func (u *users) decoy(name, mechanism string) metadata.Credential {
	key := u.image().SaltKey()
	if key == "" {
		key = u.saltKey
	}
	seed := [sha256.Size]byte(sign(sha256.New, []byte(key), mechanism+" "+name))
	return metadata.Credential{Mechanism: mechanism, Iterations: sasl.MinIterations, Salt: string(sasl.SaltFrom(seed))}
}
