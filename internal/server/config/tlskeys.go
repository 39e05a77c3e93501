package config

import (
	"crypto/tls"
	"errors"
	"slices"
	"strings"

	"github.com/klamm-io/klamm/internal/keystore"
)

const clientAuthKey = "ssl.client.auth"

// A tlsDraft is the TLS settings of one listener, being resolved.
type tlsDraft struct {
	TLS
	suites []string
}

// storeKeys are those that change at run time, for one listener of one broker.
func (t *TLS) storeKeys() []key {
	return withOwnNames([]key{
		{
			name: "ssl.keystore.location", optional: true, value: line{&t.Keystore.Location},
			doc: "The file with the node's private key and certificate chain. It is read again when it changes.",
		},
		{
			name: "ssl.keystore.type", optional: true, value: storeType(&t.Keystore.Type),
			doc: "The key store's format, which klamm tells from its content. Kafka's default is JKS.",
		},
		{
			name: "ssl.keystore.password", optional: true, value: password(&t.Keystore.Password),
			doc: "The password of a JKS or PKCS12 key store.",
		},
		{
			name: "ssl.key.password", optional: true, value: password(&t.Keystore.KeyPassword),
			doc: "The password of the private key, if it has its own.",
		},
		{
			name: "ssl.keystore.key", optional: true, value: password(&t.Keystore.Key),
			doc: "The private key as PEM text, in place of a file.",
		},
		{
			name: "ssl.keystore.certificate.chain", optional: true, value: password(&t.Keystore.Certificates),
			doc: "The certificate chain as PEM text, to go with `ssl.keystore.key`.",
		},
		{
			name: "ssl.truststore.location", optional: true, value: line{&t.Truststore.Location},
			doc: "The file with the authorities that sign the certificates of clients and of other nodes. It is read again when it changes.",
		},
		{
			name: "ssl.truststore.type", optional: true, value: storeType(&t.Truststore.Type),
			doc: "The trust store's format, which klamm tells from its content. Kafka's default is JKS.",
		},
		{
			name: "ssl.truststore.password", optional: true, value: password(&t.Truststore.Password),
			doc: "The password of a JKS or PKCS12 trust store.",
		},
		{
			name: "ssl.truststore.certificates", optional: true, value: password(&t.Truststore.Certificates),
			doc: "The authorities as PEM text, in place of a file.",
		},
	})
}

func storeType(to *string) value { return upperCase{oneOf(to, "JKS", "PKCS12", "PEM")} }

func (t *tlsDraft) keys() []key {
	return append(t.storeKeys(), withOwnNames([]key{
		{
			name: clientAuthKey, def: "none", value: then{anyCase{oneOf(new(string), "none", "requested", "required")}, t.setClientAuth},
			doc: "Whether clients show a certificate. As in Kafka, a SASL_SSL listener heeds this only under its own `listener.name.NAME.` prefix.",
		},
		{
			name: "ssl.principal.mapping.rules", def: "DEFAULT", value: verbatim{&t.PrincipalRules},
			doc: "How a certificate's subject becomes a user name: `RULE:PATTERN/REPLACEMENT/[LU]` or `DEFAULT`, with commas between. The first that matches counts.",
		},
		{
			name: "ssl.enabled.protocols", def: "TLSv1.2,TLSv1.3", value: list{"TLSv1.2, TLSv1.3 or both", t.setVersions},
			doc: "The versions of TLS. Older ones may be listed beside these, and stay off.",
		},
		{
			name: "ssl.cipher.suites", value: list{"Java's names", t.setSuites},
			doc: "The cipher suites, or none for Go's choice. A version of TLS that has no suite in the list is off. Suites that Go lacks or holds weak are left out, and the three of TLS 1.3 are on or off together; a warning tells of each.",
		},
		{
			name: "ssl.endpoint.identification.algorithm", def: "https", value: then{anyCase{line{new(string)}}, t.setVerifyHost},
			doc: "With `https`, a node checks that the certificate of another names the host that it dialled. Empty turns that off.",
		},
		stockKey("ssl.engine.factory.class", "ssl.DefaultSslEngineFactory", "ssl.CommonNameLoggingSslEngineFactory"),
	})...)
}

func (t *tlsDraft) setClientAuth(text string) error {
	t.ClientAuth = map[string]tls.ClientAuthType{"requested": tls.VerifyClientCertIfGiven, "required": tls.RequireAndVerifyClientCert}[text]
	return nil
}

func (t *tlsDraft) setVerifyHost(text string) error {
	if text != "" && text != "https" {
		return errors.New("must be https, or empty")
	}
	t.VerifyHost = text != ""
	return nil
}

func (t *tlsDraft) setVersions(names []string) error {
	known := []string{"TLSv1.2", "TLSv1.3", "TLSv1.1", "TLSv1", "SSLv3", "SSLv2Hello"}
	has12, has13 := slices.Contains(names, known[0]), slices.Contains(names, known[1])
	if slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(known, name) }) || (len(names) > 0 && !has12 && !has13) {
		return errors.New("must be TLSv1.2, TLSv1.3, or both with a comma between")
	}
	t.MinVersion, t.MaxVersion = tls.VersionTLS12, tls.VersionTLS13
	t.keepVersions(has12 || !has13, has13 || !has12)
	return nil
}

// keepVersions only ever narrows the range, which may leave it empty.
func (t *tlsDraft) keepVersions(tls12, tls13 bool) {
	if !tls12 {
		t.MinVersion = tls.VersionTLS13
	}
	if !tls13 {
		t.MaxVersion = tls.VersionTLS12
	}
}

func (t *tlsDraft) setSuites(names []string) error {
	if slices.ContainsFunc(names, func(name string) bool { return !strings.HasPrefix(name, "TLS_") && !strings.HasPrefix(name, "SSL_") }) {
		return errors.New("must be Java's names with commas between, such as TLS_AES_256_GCM_SHA384,TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384")
	}
	t.suites = names
	return nil
}

// chooseSuites applies ssl.cipher.suites. It returns the names that it leaves out, and those that it cannot.
func (t *tlsDraft) chooseSuites() (dropped, added []string) {
	if len(t.suites) == 0 {
		return nil, nil
	}
	dropped = slices.Clone(t.suites)
	has13 := false
	for _, suite := range tls.CipherSuites() {
		dropped = slices.DeleteFunc(dropped, func(name string) bool { return name == suite.Name })
		switch listed, is13 := slices.Contains(t.suites, suite.Name), slices.Contains(suite.SupportedVersions, tls.VersionTLS13); {
		case listed && is13:
			has13 = true
		case listed:
			t.CipherSuites = append(t.CipherSuites, suite.ID)
		case is13:
			added = append(added, suite.Name)
		}
	}
	if t.keepVersions(len(t.CipherSuites) > 0, has13); t.MaxVersion < tls.VersionTLS13 {
		added = nil
	}
	return dropped, added
}

// tidyStores makes a store that has only a type or a password the zero value, which is none.
func (t *TLS) tidyStores() {
	for _, store := range []*keystore.Source{&t.Keystore, &t.Truststore} {
		if !store.IsSet() {
			*store = keystore.Source{}
		}
	}
}
