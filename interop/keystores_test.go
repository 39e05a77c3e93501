package interop

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/hex"
	"log/slog"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/keystore"
	"github.com/klamm-io/klamm/internal/server/certs"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/interop/clients"
)

// makeStores is what people run. A root signs an intermediate, which signs a certificate for an RSA and an EC key.
const makeStores = `
ec='-newkey ec -pkeyopt ec_paramgen_curve:P-256'
openssl req -x509 $ec -nodes -keyout root.key -out root.crt -subj /CN=root
openssl req -x509 $ec -nodes -keyout other.key -out other.crt -subj /CN=other
openssl req -x509 $ec -nodes -keyout mid.key -out mid.crt -subj /CN=mid -CA root.crt -CAkey root.key
openssl req -x509 $ec -passout pass:keypass -keyout ec.req.key -out ec.crt -subj /CN=ec -CA mid.crt -CAkey mid.key
openssl req -x509 -newkey rsa:2048 -nodes -keyout rsa.key -out rsa.crt -subj /CN=rsa -CA mid.crt -CAkey mid.key
openssl pkey -in ec.req.key -passin pass:keypass -out ec.key
cat root.crt mid.crt >cas.crt

cat cas.crt ec.crt ec.req.key >ec-req.pem
for k in ec rsa; do
	pem() { name=$1; shift; { cat cas.crt $k.crt; openssl "$@" -in $k.key; } >$k-$name.pem; }
	pem plain pkey
	pem traditional pkey -traditional
	pem traditional-aes pkey -traditional -aes256 -passout pass:keypass
	pem aes pkcs8 -topk8 -passout pass:keypass
	pem sha512 pkcs8 -topk8 -v2 aes128 -v2prf hmacWithSHA512 -passout pass:keypass
	pem 3des pkcs8 -topk8 -v1 PBE-SHA1-3DES -passout pass:keypass
	p12() { name=$1; shift; openssl pkcs12 -export -in $k.crt -inkey $k.key -certfile cas.crt -name $k -passout pass:storepass -out $k-$name.p12 "$@"; }
	p12 modern
	p12 legacy -legacy
	p12 strimzi -certpbe aes-128-cbc -keypbe aes-128-cbc -macalg sha256
	p12 nomac -nomac -certpbe AES-256-CBC
	p12 clear -keypbe NONE -certpbe NONE
	openssl pkcs12 -in $k-modern.p12 -passin pass:storepass -nodes -out $k-bags.pem
done
openssl pkcs12 -export -nokeys -in root.crt -passout pass:storepass -out trust-openssl.p12
`

func startShell(t *testing.T, dir string) *clients.Shell {
	t.Helper()
	shell, err := clients.StartShell(t.Context(), dir)
	must(t, err)
	t.Cleanup(shell.Close)
	return shell
}

// addKeytoolStores makes more stores from those of makeStores.
func addKeytoolStores(t *testing.T, dir string) {
	shell := startShell(t, dir)
	keytool := func(args ...string) {
		prints(t)(shell.Run(clients.Keytool, append(args, "-noprompt")...))
	}
	copyKey := func(from, to string, more ...string) {
		keytool(append(more, "-importkeystore", "-srckeystore", from, "-srcstorepass", "storepass", "-destkeystore", to, "-deststorepass", "storepass")...)
	}
	trust := func(name, store string, more ...string) {
		keytool(append(more, "-importcert", "-file", name+".crt", "-alias", name, "-keystore", store, "-storepass", "storepass")...)
	}
	copyKey("ec-modern.p12", "ec-keytool.jks")
	trust("other", "ec-keytool.jks")
	copyKey("rsa-modern.p12", "rsa-real.jks", "-deststoretype", "JKS", "-srcalias", "rsa", "-destkeypass", "keypass")
	trust("other", "rsa-real.jks")
	copyKey("ec-keytool.jks", "two-keys.p12")
	copyKey("rsa-modern.p12", "two-keys.p12")
	trust("root", "trust.p12")
	trust("root", "trust.jks", "-storetype", "JKS")
	trust("root", "trust-legacy.p12", "-J-Dkeystore.pkcs12.legacy=true")
	trust("root", "trust-open.p12", "-J-Dkeystore.pkcs12.certProtectionAlgorithm=NONE", "-J-Dkeystore.pkcs12.macAlgorithm=NONE")

	inspect := exec.CommandContext(t.Context(), "openssl", "pkcs12", "-legacy", "-info", "-noout", "-in", "trust-legacy.p12", "-passin", "pass:storepass")
	inspect.Dir = dir
	output, err := inspect.CombinedOutput()
	prints(t, "RC2")(string(output), err) // The property took effect in a JVM that had made other stores.
}

func commonNames(chain []*x509.Certificate) (names []string) {
	for _, cert := range chain {
		names = append(names, cert.Subject.CommonName)
	}
	return names
}

func TestStoresOfKeytoolAndOpenSSLAreRead(t *testing.T) {
	dir := t.TempDir()
	script := exec.CommandContext(t.Context(), "bash", "-ec", makeStores)
	script.Dir = dir
	if output, err := script.CombinedOutput(); err != nil {
		t.Fatalf("%v:\n%s", err, output)
	}
	addKeytoolStores(t, dir)

	paths, err := filepath.Glob(filepath.Join(dir, "[er]*-*"))
	must(t, err)
	must(t, equal("key stores", len(paths), 27))
	for _, path := range paths {
		identities, err := keystore.Source{Location: path, Password: "storepass", KeyPassword: "keypass"}.Identity()
		if err != nil {
			t.Error(err)
			continue
		}
		chain, err := x509.ParseCertificates(slices.Concat(identities[0].Certificate...))
		must(t, err)
		leaf, _, _ := strings.Cut(filepath.Base(path), "-")
		must(t, equal(path, strings.Join(commonNames(chain), " "), leaf+" mid root"))
	}
	identities, err := keystore.Source{Location: filepath.Join(dir, "two-keys.p12"), Password: "storepass"}.Identity()
	must(t, err)
	must(t, equal("identities", len(identities), 2))

	for _, c := range []struct{ file, password, want string }{
		{"trust.p12", "storepass", "root"},
		{"trust.jks", "storepass", "root"},
		{"trust.jks", "", "root"},
		{"trust-legacy.p12", "storepass", "root"},
		{"trust-open.p12", "", "root"},
		{"trust-open.p12", "changeit", "root"},
		{"trust-openssl.p12", "storepass", "root"},
		{"ec-keytool.jks", "storepass", "ec other"},
		{"rsa-real.jks", "storepass", "other rsa"},
		{"two-keys.p12", "storepass", "ec other rsa"},
		{"rsa-modern.p12", "storepass", "rsa"},
	} {
		snapshot, err := keystore.Source{Location: filepath.Join(dir, c.file), Password: c.password}.ReadTrust()
		must(t, err)
		trusted, err := snapshot.Trusted()
		must(t, err)
		must(t, equal(c.file, strings.Join(slices.Sorted(slices.Values(commonNames(trusted))), " "), c.want))
	}
}

func subjectsToName(t *testing.T) (subjects [][]byte) {
	pair := func(value any, oid ...int) pkix.AttributeTypeAndValue {
		return pkix.AttributeTypeAndValue{Type: oid, Value: value}
	}
	cn := func(value any) pkix.AttributeTypeAndValue { return pair(value, 2, 5, 4, 3) }
	ia5 := func(text string) any { return asn1.RawValue{Tag: asn1.TagIA5String, Bytes: []byte(text)} }
	names := []pkix.RDNSequence{
		{},
		{{pair("US", 2, 5, 4, 6)}, {pair("CA", 2, 5, 4, 8)}, {pair("Town", 2, 5, 4, 7)}, {pair("Org, Inc.", 2, 5, 4, 10)}, {pair("Services", 2, 5, 4, 11)}, {cn("App")}},
		{{cn("first")}, {pair("Services", 2, 5, 4, 11)}, {cn("last")}},
		{{pair(ia5("org"), 0, 9, 2342, 19200300, 100, 1, 25)}, {pair("u1", 0, 9, 2342, 19200300, 100, 1, 1), cn("both"), pair("x", 2, 5, 4, 11)}},
		{{cn("app")}, {pair(ia5("app@example.com"), 1, 2, 840, 113549, 1, 9, 1)}},
		{{pair("1 Road", 2, 5, 4, 9)}, {pair("12345", 2, 5, 4, 17)}, {pair("7", 2, 5, 4, 5)}, {pair("Dr", 2, 5, 4, 12)}},
		{{cn(asn1.RawValue{Tag: asn1.TagNumericString, Bytes: []byte("12")})}},
		{{cn(asn1.RawValue{Tag: asn1.TagT61String, Bytes: []byte("café")})}},
		{{cn(asn1.RawValue{Tag: asn1.TagBMPString, Bytes: []byte("\x00a")})}},
	}
	for _, value := range []string{
		"", " ", "  two  ends  ", "#a#", `a,b=c+d<e>f;g"h\i`, "a/b", "Straße", "ΟΔΟΣ", "日本語", "nul\x00", "tab\t", "$1", "*.example.com",
	} {
		names = append(names, pkix.RDNSequence{{cn(value)}})
	}
	for _, name := range names {
		der, err := asn1.Marshal(name)
		must(t, err)
		subjects = append(subjects, der)
	}
	return subjects
}

var mappingRules = []string{
	`DEFAULT`, ` , DEFAULT ,`, `RULE:^CN=(.*?),OU=Services.*$/$1/`, `RULE:^CN=(.*?),OU=(.*?),.*$/$1@$2/L, DEFAULT`,
	`RULE:^.*[Cc][Nn]=([a-zA-Z0-9.]*).*$/$1/U,DEFAULT`, `RULE:CN=(.*)/$1/U`, `RULE:CN=(.*)/$1/L`, `RULE:.*/x/`, `RULE:(.*)/<$1>/`,
	`RULE:^.*/x/`, `RULE:.*?/-/`, `RULE:CN=(.*?)/[$1]/`, `RULE:CN|CN=.*/y/`, `RULE:CN=(.*)\/(.*)/$2\/$1/`, `RULE:CN=(\w{1,4}),.*/$1,$0/`,
	`RULE:CN=(?<who>[^,]*).*/${who}_x/`, `RULE:CN=(.*)/$1a$10\$$01/`, `RULE:CN=(.*)/$1$25/`, `RULE:(O=)?CN=(.*)/$1$2/`, `RULE:(?i)cn=(\p{L}+)\b.*/$1/`,
	`RULE:CN=\Q*.\E(.*)/$1/`, `RULE:CN=.*//`, `RULE:CN=(.*)/$/`, `RULE:CN=(.*)/$1/LU`, `RULE:CN=(.*)/$1`, `default`, `DEFAULT DEFAULT`,
}

func ourPrincipal(subject []byte, rules string) string {
	store, err := certs.Open("test", &config.TLS{PrincipalRules: rules}, slog.New(slog.DiscardHandler))
	if err != nil {
		return "refused"
	}
	principal, err := store.Principal(&tls.ConnectionState{VerifiedChains: [][]*x509.Certificate{{{RawSubject: subject}}}})
	if err != nil {
		return "refused"
	}
	return string(principal)
}

func TestPrincipalsAreThoseOfKafka(t *testing.T) {
	subjects := subjectsToName(t)
	var pairs []string
	for _, subject := range subjects {
		for _, rules := range mappingRules {
			pairs = append(pairs, hex.EncodeToString(subject), hex.EncodeToString([]byte(rules)))
		}
	}
	output, err := startShell(t, t.TempDir()).Run(clients.Principals, pairs...)
	must(t, err)

	lines := strings.Fields(output)
	must(t, equal("answers", len(lines), len(subjects)*len(mappingRules)))
	for i, line := range lines {
		want, err := hex.DecodeString(line)
		must(t, err)
		subject, rules := subjects[i/len(mappingRules)], mappingRules[i%len(mappingRules)]
		if got := ourPrincipal(subject, rules); got != string(want) {
			t.Errorf("%s makes %q of %q, and Kafka makes %q", rules, got, ourPrincipal(subject, ""), want)
		}
	}
}
