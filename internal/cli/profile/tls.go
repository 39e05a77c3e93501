package profile

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm-io/klamm/internal/keystore"
	"github.com/klamm-io/klamm/internal/server/certs"
	"github.com/klamm-io/klamm/internal/server/config"
)

// impliesTLS lists the settings that have no use without TLS.
var impliesTLS = []key{ca, cert, privateKey, serverName, caPassword, keyPassword}

func (s settings) wantsTLS() (bool, error) {
	implied, wanted := s.first(impliesTLS...)
	v, said := s[useTLS]
	if !said {
		return wanted, nil
	}
	on, err := strconv.ParseBool(v.text)
	switch {
	case err != nil:
		return false, v.errorf("give true or false, not %q", v.text)
	case !on && wanted:
		return false, v.errorf("it turns TLS off, but %s needs TLS", implied.origin)
	}
	return on, nil
}

// tlsConfig checks brokers as they check each other, which is as Java does.
func (s settings) tlsConfig(secrets Secrets, logger *slog.Logger) (*tls.Config, error) {
	if wanted, err := s.wantsTLS(); !wanted {
		return nil, err
	}
	cfg := new(config.TLS)
	var errs [4]error
	cfg.Truststore, errs[0] = s.trustStore(secrets, ca, caPassword)
	cfg.Keystore, errs[1] = s.keyStore(secrets)
	cfg.VerifyHost, errs[2] = s.verifiesHost()
	errs[3] = s.limitProtocol(cfg)
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, err
	}
	store, err := certs.Open("client", cfg, logger)
	if err != nil {
		return nil, s.blameStore(cfg, err)
	}
	dialing, suites := store.Client(s[serverName].text), cfg.CipherSuites
	dialing.VerifyConnection = func(conn tls.ConnectionState) error {
		if suites != nil && !slices.Contains(suites, conn.CipherSuite) { // Go does not let TLS 1.3's be chosen.
			return s[cipherSuites].errorf("the broker chose %s, which is not listed", tls.CipherSuiteName(conn.CipherSuite))
		}
		return store.Client(conn.ServerName).VerifyConnection(conn)
	}
	return dialing, nil
}

// blameStore names the setting behind a store that cannot be opened.
func (s settings) blameStore(cfg *config.TLS, err error) error {
	store, secret := cert, keyPassword
	if _, trustErr := cfg.Truststore.Authorities(); cfg.Truststore.IsSet() && trustErr != nil {
		store, secret, err = ca, caPassword, trustErr
	}
	if strings.Contains(err.Error(), "no password is set") {
		return s[store].errorf("%w; give it with --%s%s or %s", err, secret, fileSuffix, secret.variable())
	}
	return s[store].errorf("%w", err)
}

func (v value) asStore() keystore.Source {
	if v.inFile {
		return keystore.Source{Location: v.text}
	}
	return keystore.Source{Certificates: v.text}
}

func (s settings) trustStore(secrets Secrets, store, secret key) (source keystore.Source, err error) {
	source = s[store].asStore()
	source.Password, err = secrets.resolve(s[secret])
	return source, err
}

func (s settings) keyStore(secrets Secrets) (source keystore.Source, err error) {
	certificate, hasCertificate := s[cert]
	source = certificate.asStore()
	if separate, ok := s[privateKey]; ok {
		if !hasCertificate {
			return source, separate.errorf("a key needs its certificate; give --%s", cert)
		}
		if source.Certificates, err = certificate.content(); err != nil {
			return source, err
		}
		if source.Key, err = separate.content(); err != nil {
			return source, err
		}
		source.Location = ""
	}
	source.KeyPassword, err = secrets.resolve(s[keyPassword])
	source.Password = cmp.Or(s[storePassword].text, source.KeyPassword)
	return source, err
}

func (v value) content() (string, error) {
	if !v.inFile {
		return v.text, nil
	}
	text, err := readText(v.text)
	if err != nil {
		return "", v.errorf("%q: %w", v.text, err)
	}
	return text, nil
}

func (s settings) verifiesHost() (bool, error) {
	v, set := s[hostCheck]
	switch text := strings.ToLower(v.text); {
	case !set || text == "https" || s[serverName].text != "":
		return true, nil
	case text == "" || text == "none":
		return false, nil
	}
	return false, v.errorf("give https, or nothing, not %q", v.text)
}

// limitProtocol leaves only the versions of TLS that every setting permits.
func (s settings) limitProtocol(cfg *config.TLS) error {
	left := []uint16{tls.VersionTLS12, tls.VersionTLS13}
	for _, k := range []key{newestVersion, versions, cipherSuites} {
		v, set := s[k]
		if !set {
			continue
		}
		names, permitted := strings.FieldsFunc(v.text, func(r rune) bool { return strings.ContainsRune(", :", r) }), []uint16(nil)
		if k == cipherSuites {
			cfg.CipherSuites, permitted = suitesNamed(names)
		} else {
			permitted = versionsNamed(names, k == newestVersion)
		}
		if left = slices.DeleteFunc(left, func(version uint16) bool { return !slices.Contains(permitted, version) }); len(left) == 0 {
			return v.errorf("%q leaves nothing that klamm has: TLSv1.2 and TLSv1.3, with suites named like TLS_AES_128_GCM_SHA256", v.text)
		}
	}
	cfg.MinVersion, cfg.MaxVersion = left[0], left[len(left)-1]
	return nil
}

func versionsNamed(names []string, andOlder bool) (named []uint16) {
	for _, name := range names {
		for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
			own := fmt.Sprint("TLSv1.", version-tls.VersionTLS10)
			if name == own || andOlder && (name == "TLS" || name == "TLSv1.3") {
				named = append(named, version)
			}
		}
	}
	return named
}

// suitesNamed passes over those that Go lacks, which leaves a narrower choice and never a wider one.
func suitesNamed(names []string) (suites, versions []uint16) {
	for _, suite := range tls.CipherSuites() {
		if slices.Contains(names, suite.Name) {
			suites, versions = append(suites, suite.ID), append(versions, suite.SupportedVersions...)
		}
	}
	return suites, versions
}
