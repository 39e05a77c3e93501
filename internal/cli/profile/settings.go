package profile

import (
	"fmt"
	"maps"
	"strings"

	"github.com/spf13/pflag"
)

const (
	brokersVariable = "KLAMM_BROKERS"
	defaultBrokers  = "localhost:9092"
	// variablePrefix keeps these apart from the variables that a broker takes as its settings.
	variablePrefix = "KLAMM_CLI_"
	fileSuffix     = "-file"
)

// A key names a setting, as its flag does if it has one.
type key string

const (
	brokers       key = "brokers"
	commandConfig key = "command-config"
	profileName   key = "profile"

	useTLS      key = "tls"
	ca          key = "tls-ca"
	caPassword  key = "tls-ca-password"
	cert        key = "tls-cert"
	privateKey  key = "tls-key"
	keyPassword key = "tls-key-password"
	serverName  key = "tls-server-name"

	mechanism key = "sasl-mechanism"
	user      key = "sasl-user"
	password  key = "sasl-password"
	token     key = "oauth-token"
	tokenURL  key = "oauth-token-url"
	scope     key = "oauth-scope"
	issuerCA  key = "oauth-ca"

	// Only a file has these.
	clientID         key = "client-id"
	storePassword    key = "store-password"
	hostCheck        key = "host-check"
	newestVersion    key = "newest-version"
	versions         key = "versions"
	cipherSuites     key = "cipher-suites"
	useSASL          key = "sasl"
	issuerCAPassword key = "oauth-ca-password"
	extensions       key = "extensions"
)

// An option is a setting that has a flag and a variable. The flag of a secret names a file.
type option struct {
	key       key
	shorthand string
	secret    bool
	usage     string
}

var options = []option{
	{key: brokers, shorthand: "b", usage: "reach the cluster at `HOST:PORT`,... (default $" + brokersVariable + ", or " + defaultBrokers + ")"},
	{key: profileName, usage: "reach the cluster as the profile `NAME` says (default $" + profileName.variable() + ", or the current one)"},
	{key: commandConfig, shorthand: "F", usage: "take the brokers, TLS and the login from a Kafka client's properties `FILE`"},
	{key: useTLS, usage: "use TLS; each of the other --tls flags implies it"},
	{key: ca, usage: "trust the authorities in this PEM, PKCS#12 or JKS `FILE`, not the system's"},
	{key: caPassword, secret: true, usage: "read the password of --tls-ca from this `FILE`"},
	{key: cert, usage: "identify the client with this PEM, PKCS#12 or JKS `FILE`"},
	{key: privateKey, usage: "read the certificate's private key from this PEM `FILE` (default: that of --tls-cert)"},
	{key: keyPassword, secret: true, usage: "read the password of the key or its store from this `FILE`"},
	{key: serverName, usage: "expect this `NAME` in the brokers' certificates"},
	{key: mechanism, usage: "log in by this `MECHANISM`: SCRAM-SHA-512 (default), SCRAM-SHA-256, PLAIN or OAUTHBEARER"},
	{key: user, shorthand: "U", usage: "log in as this `USER`, or OAuth client"},
	{key: password, secret: true, usage: "read the password from this `FILE`, or - (default $" + password.variable() + ", or ask)"},
	{key: token, secret: true, usage: "log in with the bearer token in this `FILE`"},
	{key: tokenURL, usage: "get tokens for --sasl-user from the issuer's endpoint at this `URL`"},
	{key: scope, usage: "ask the issuer for these `SCOPES`, separated by spaces"},
	{key: issuerCA, usage: "trust the authorities in this `FILE` for the issuer, not the system's"},
}

func (o option) flag() string {
	if o.secret {
		return string(o.key) + fileSuffix
	}
	return string(o.key)
}

func (k key) variable() string {
	if k == brokers {
		return brokersVariable
	}
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(string(k), "-", "_"))
}

// AddFlags defines the flags that [Load] reads.
func AddFlags(flags *pflag.FlagSet) {
	for _, o := range options {
		if o.key == useTLS {
			flags.Bool(o.flag(), false, o.usage)
		} else {
			flags.StringP(o.flag(), o.shorthand, "", o.usage)
		}
	}
}

// A value is a setting as someone gave it.
type value struct {
	text   string
	origin string
	inFile bool // The text is the path of a file that holds the value.
}

func (v value) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", v.origin, fmt.Errorf(format, args...))
}

type settings map[key]value

// first returns the first of the keys' values that is set.
func (s settings) first(keys ...key) (value, bool) {
	for _, k := range keys {
		if v, ok := s[k]; ok {
			return v, true
		}
	}
	return value{}, false
}

// rivals lists, for a setting, those of a weaker source that would be wrong beside it.
var rivals = map[key][]key{
	cert:     {privateKey, storePassword},
	token:    {mechanism, user, password, tokenURL, scope, issuerCA, issuerCAPassword},
	tokenURL: {mechanism, token},
	user:     {token},
}

func (s settings) override(stronger settings) {
	for k := range stronger {
		for _, rival := range rivals[k] {
			delete(s, rival)
		}
	}
	maps.Copy(s, stronger)
}

// isPath reports whether a setting that is no secret is given as a file's path.
func (k key) isPath() bool { return k == ca || k == cert || k == privateKey || k == issuerCA }
