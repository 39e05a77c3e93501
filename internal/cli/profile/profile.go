// Package profile gathers how the commands reach a cluster and prove who they are, from flags, from variables,
// from a Kafka client's properties file and from the profiles that a user has saved. Invariants:
//   - A security setting is honoured or is an error, unless a stronger source replaces it.
//   - No flag takes a secret, and no error quotes one.
//   - A saved profile's login goes to other brokers than its own only if flags name both.
//   - An error names the flag, variable or key that gave the value.
package profile

import (
	"cmp"
	"log/slog"
	"strings"

	"github.com/spf13/pflag"

	"github.com/klamm-io/klamm/client"
)

// Profile says where a cluster is, and how to connect to it.
type Profile struct {
	// Name is that of the saved profile, if one was used.
	Name    string
	Brokers []string
	// BrokersOrigin names what gave the brokers.
	BrokersOrigin string
	Connection    client.Connection
}

// Load reads the flags that [AddFlags] defined, the variables in env, and the file or the profile that either names.
// Flags beat variables. A file is weaker than whatever names it, so one that a flag names beats the variables.
func Load(flags *pflag.FlagSet, env []string, store Store, secrets Secrets, logger *slog.Logger) (Profile, error) {
	s, err := store.gather(flags, env)
	if err != nil {
		return Profile{}, err
	}
	return s.profile(secrets, logger)
}

func (s settings) profile(secrets Secrets, logger *slog.Logger) (_ Profile, err error) {
	p := Profile{Name: s[profileName].text, BrokersOrigin: s[brokers].origin, Connection: client.Connection{ClientID: cmp.Or(s[clientID].text, "klamm-cli")}}
	for address := range strings.SplitSeq(s[brokers].text, ",") {
		p.Brokers = append(p.Brokers, strings.TrimSpace(address))
	}
	if p.Connection.TLS, err = s.tlsConfig(secrets, logger); err != nil {
		return Profile{}, err
	}
	p.Connection.SASL, err = s.login(secrets)
	return p, err
}
