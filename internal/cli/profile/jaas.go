package profile

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/klamm-io/klamm/internal/jaas"
	"github.com/klamm-io/klamm/internal/sasl"
)

// A loginModule is one of Kafka's, known by the last part of its class's name.
type loginModule struct {
	mechanisms []string // The first is the default.
	options    map[string]key
}

var (
	passwordOptions = map[string]key{"username": user, "password": password}
	loginModules    = map[string]loginModule{
		"PlainLoginModule": {[]string{sasl.NamePlain}, passwordOptions},
		"ScramLoginModule": {[]string{sasl.NameSCRAM512, sasl.NameSCRAM256}, passwordOptions},
		"OAuthBearerLoginModule": {[]string{sasl.NameOAuthBearer}, map[string]key{
			"clientId": user, "clientSecret": password, "scope": scope,
			"ssl.truststore.location": issuerCA, "ssl.truststore.certificates": issuerCA, "ssl.truststore.password": issuerCAPassword,
			// Strimzi's names.
			"oauth.client.id": user, "oauth.client.secret": password, "oauth.scope": scope,
			"oauth.token.endpoint.uri": tokenURL, "oauth.access.token": token, "oauth.access.token.location": token,
			"oauth.ssl.truststore.location": issuerCA, "oauth.ssl.truststore.password": issuerCAPassword,
		}},
	}
)

// addJAAS takes the login from a sasl.jaas.config line.
func (s settings) addJAAS(line string) error {
	modules, err := jaas.Parse(line)
	if err != nil {
		return err
	}
	if len(modules) > 1 {
		return errors.New("it has several login modules; keep one")
	}
	class := modules[0].Class
	module, known := loginModules[class[strings.LastIndex(class, ".")+1:]]
	if !known {
		return fmt.Errorf("klamm has nothing like %.200q; use Kafka's PlainLoginModule, ScramLoginModule or OAuthBearerLoginModule", class)
	}
	// Java's PLAIN and SCRAM read the same options, so either module serves both.
	if chosen, ok := s[mechanism]; !ok {
		s[mechanism] = value{text: module.mechanisms[0], origin: "sasl.jaas.config"}
	} else if strings.EqualFold(chosen.text, sasl.NameOAuthBearer) != slices.Contains(module.mechanisms, sasl.NameOAuthBearer) {
		return fmt.Errorf("its module is for %s, but %s is %.40q", strings.Join(module.mechanisms, " or "), chosen.origin, chosen.text)
	}
	return s.addOptions(module, modules[0].Options)
}

func (s settings) addOptions(module loginModule, options map[string]string) error {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(options)) {
		v := value{text: options[name], origin: "the option " + name, inFile: strings.HasSuffix(name, ".location")}
		k, known := module.options[name]
		extension, isExtension := strings.CutPrefix(name, "extension_")
		switch {
		case known && v.text != "":
			if err := s.add(k, v); err != nil {
				return err
			}
		case isExtension:
			pairs = append(pairs, extension+"="+v.text)
		case known, name == "serviceName", name == "debug", strings.HasPrefix(name, "user_"), strings.HasSuffix(name, "ssl.truststore.type"):
			// These change nothing about a client's login.
		case name == "tokenauth":
			if strings.EqualFold(v.text, "true") {
				return errors.New("klamm has no delegation tokens; log in as a user, without tokenauth")
			}
		case strings.HasPrefix(name, "unsecuredLogin"):
			return errors.New("klamm makes no unsecured tokens; give clientId, clientSecret and sasl.oauthbearer.token.endpoint.url")
		default: // A password with a stray quote in it can turn into an option's name.
			return fmt.Errorf("it has an option that klamm cannot honour; those that it can are %s",
				strings.Join(slices.Sorted(maps.Keys(module.options)), ", "))
		}
	}
	if len(pairs) == 0 {
		return nil
	}
	return s.add(extensions, value{text: strings.Join(pairs, sasl.Separator), origin: "the extension_ options"})
}
