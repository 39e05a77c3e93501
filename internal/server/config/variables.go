package config

import (
	"path/filepath"
	"regexp"
	"strings"
)

var (
	// Kubernetes defines such variables for a service, and some are named kafka or klamm.
	serviceVariable = regexp.MustCompile(`^\w+_(SERVICE_(HOST|PORT)|PORT_[0-9]+_(TCP|UDP|SCTP)|PORT=(tcp|udp|sctp)://)`)

	// These are for the commands that are clients, which may share a shell with the broker.
	clientVariable = regexp.MustCompile(`^KLAMM_(BROKERS$|CLI_)`)

	// Kafka's container images spell keys this way.
	variableToKey = strings.NewReplacer("___", "-", "__", "_", "_", ".")

	// Java takes == and a file: URL too.
	jaasOption = regexp.MustCompile(`-Djava\.security\.auth\.login\.config==?(?:"(?:file:)?([^"]+)"|'(?:file:)?([^']+)'|(?:file:)?([^\s"']+))`)
)

// imageSecrets is the folder in which the apache/kafka image looks for the files that imageVariables name.
const imageSecrets = "/etc/kafka/secrets"

// imageVariables gives the key that each sets: a location to the file's path, and a password to what the file holds.
var imageVariables = map[string]string{
	"KAFKA_SSL_KEYSTORE_FILENAME":      "ssl.keystore.location",
	"KAFKA_SSL_KEYSTORE_CREDENTIALS":   "ssl.keystore.password",
	"KAFKA_SSL_KEY_CREDENTIALS":        "ssl.key.password",
	"KAFKA_SSL_TRUSTSTORE_FILENAME":    "ssl.truststore.location",
	"KAFKA_SSL_TRUSTSTORE_CREDENTIALS": "ssl.truststore.password",
}

func variablesOf(env []string) map[string]string {
	variables := map[string]string{}
	for _, pair := range env {
		name, text, _ := strings.Cut(pair, "=")
		variables[name] = text
	}
	return variables
}

// readVariables goes from the weakest to the strongest.
func (all settings) readVariables(variables map[string]string) {
	for _, name := range []string{"CLUSTER_ID", "KAFKA_KRAFT_CLUSTER_ID"} {
		if text := variables[name]; text != "" {
			all["cluster.id"] = setting{text: text, origin: name, rank: fromKafkaVariable}
		}
	}
	for _, match := range jaasOption.FindAllStringSubmatch(variables["KAFKA_OPTS"], -1) {
		all[jaasFileKey] = setting{text: strings.Join(match[1:], ""), origin: "KAFKA_OPTS", rank: fromKafkaVariable}
	}
	all.readPrefixed(variables, "KAFKA_", fromKafkaVariable)
	for name, key := range imageVariables {
		if path := variables[name]; path != "" {
			if !filepath.IsAbs(path) {
				path = filepath.Join(imageSecrets, path)
			}
			all[key] = setting{text: path, origin: name, rank: fromKafkaVariable, inFile: strings.HasSuffix(key, ".password")}
		}
	}
	all.readPrefixed(variables, "KAFKA_CFG_", fromCfgVariable)
	all.readPrefixed(variables, "KLAMM_", fromKlammVariable)
}

func (all settings) readPrefixed(variables map[string]string, prefix string, r rank) {
	for name, text := range variables {
		rest, ok := strings.CutPrefix(name, prefix)
		if !ok || strings.HasPrefix(rest, "CFG_") || clientVariable.MatchString(name) || imageVariables[name] != "" || serviceVariable.MatchString(name+"="+text) {
			continue
		}
		all[variableToKey.Replace(strings.ToLower(rest))] = setting{text: text, origin: name, rank: r}
	}
}
