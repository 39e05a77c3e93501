package keystore

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/youmark/pkcs8"
	"golang.org/x/text/encoding/unicode"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/klamm-io/klamm/internal/testcert"
)

const storePassword, keyPassword = "störe-SECRET", "key-SECRET"

var subject = pkix.Name{CommonName: "broker"}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func file(t *testing.T, parts ...[]byte) Source {
	return Source{Location: testcert.File(t, "store", parts...), Password: storePassword, KeyPassword: keyPassword}
}

func block(label string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: label, Bytes: der})
}

func encryptedKey(key crypto.Signer, password string, cipher pkcs8.Cipher) []byte {
	opts := &pkcs8.Opts{Cipher: cipher, KDFOpts: pkcs8.PBKDF2Opts{SaltSize: 8, IterationCount: 1, HMACHash: crypto.SHA256}}
	return block("ENCRYPTED PRIVATE KEY", must(pkcs8.MarshalPrivateKey(key, []byte(password), opts)))
}

// oldEncryptedKey returns the key under PBE-SHA1-3DES, taken out of a store.
func oldEncryptedKey(leaf *testcert.Leaf) []byte {
	var store struct {
		Version int
		Content octets
	}
	var safes []bag
	must(asn1.Unmarshal(must(pkcs12.LegacyDES.Encode(leaf.Key, leaf.Certificate, nil, keyPassword)), &store))
	must(asn1.Unmarshal(store.Content.Bytes, &safes))
	return block("ENCRYPTED PRIVATE KEY", must(openSafe(safes[1], ""))[0].Value.Bytes)
}

// latin1 is storePassword as the writer of JKS takes it.
const latin1 = "st\xf6re-SECRET"

func TestEveryFormOfKeyStoreGivesTheKeyAndItsChainInOrder(t *testing.T) {
	mid := testcert.NewAuthority(t).Intermediate(t).Intermediate(t)
	leaf, stranger := mid.Issue(t, subject), testcert.NewAuthority(t).Certificate
	key, chain, whole := leaf.KeyPEM(t), leaf.ChainPEM(), leaf.PEM(t)
	sec1 := must(x509.MarshalECPrivateKey(leaf.Key.(*ecdsa.PrivateKey)))
	traditional := pem.EncodeToMemory(must(x509.EncryptPEMBlock(bytes.NewReader(make([]byte, 16)), //nolint:staticcheck // As openssl does.
		"EC PRIVATE KEY", sec1, []byte(keyPassword), x509.PEMCipherAES256)))
	inline := func(key []byte, lineBreak string) Source {
		return Source{
			Key: strings.ReplaceAll(string(key), "\n", lineBreak), KeyPassword: keyPassword,
			Certificates: strings.ReplaceAll(string(chain), "\n", lineBreak),
		}
	}
	folder := func(keyName, chainName string) Source {
		dir := filepath.Dir(testcert.File(t, keyName, key))
		must(0, os.WriteFile(filepath.Join(dir, chainName), chain, 0o600))
		return Source{Location: dir}
	}
	for name, source := range map[string]Source{
		"PEM":                      file(t, whole),
		"any order, and a CA":      file(t, testcert.PEM(leaf.Chain[2], stranger, leaf.Chain[0], leaf.Chain[1], leaf.Chain[2]), key),
		"CRLF and a BOM":           file(t, []byte("\ufeff"), bytes.ReplaceAll(whole, []byte("\n"), []byte("\r\n"))),
		"UTF-16":                   file(t, must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(whole))),
		"bag attributes":           file(t, []byte("Bag Attributes\n    friendlyName: a\n"), key, []byte("subject=CN = a\n"), chain),
		"SEC 1":                    file(t, block("EC PARAMETERS", []byte{5, 0}), block("EC PRIVATE KEY", sec1), chain),
		"SEC 1, encrypted":         file(t, traditional, chain),
		"PKCS#8 under AES":         file(t, encryptedKey(leaf.Key, keyPassword, pkcs8.AES128CBC), chain),
		"PKCS#8 under 3DES":        file(t, encryptedKey(leaf.Key, keyPassword, pkcs8.TripleDESCBC), chain),
		"PKCS#8 for old Java":      file(t, oldEncryptedKey(leaf), chain),
		"inline":                   inline(key, "\n"),
		"inline with spaces":       inline(traditional, " "),
		"inline with no breaks":    inline(key, ""),
		"inline with spelt breaks": inline(key, `\n`),
		"Kubernetes' folder":       folder("tls.key", "tls.crt"),
		"certbot's folder":         folder("privkey.pem", "fullchain.pem"),
		"PKCS#12":                  file(t, leaf.PKCS12(t, storePassword)),
		"PKCS#12 under RC2":        file(t, must(pkcs12.LegacyRC2.Encode(leaf.Key, leaf.Certificate, leaf.Chain[1:], storePassword))),
		"PKCS#12 with no password": file(t, must(pkcs12.Passwordless.Encode(leaf.Key, leaf.Certificate, leaf.Chain[1:], ""))),
		"PKCS#12 called JKS":       {Type: "jks", Location: testcert.File(t, "a.jks", leaf.PKCS12(t, "p")), Password: "p"},
		"JKS":                      file(t, leaf.JKS(t, latin1, keyPassword)),
		"JKS with one password":    {Location: testcert.File(t, "a.jks", leaf.JKS(t, "p", "p")), Password: "p"},
	} {
		got, err := source.Identity()
		if err != nil || len(got) != 1 {
			t.Errorf("%s: %d identities, error %v", name, len(got), err)
		} else if !leaf.Key.(*ecdsa.PrivateKey).Equal(got[0].PrivateKey) || !slices.EqualFunc(got[0].Certificate, leaf.TLS().Certificate, bytes.Equal) {
			t.Errorf("%s: the wrong key, or a wrong chain of %d", name, len(got[0].Certificate))
		}
	}
}

func TestExpiredCertificatesArePassedOverForValidOnes(t *testing.T) {
	ca := testcert.NewAuthority(t)
	expired := &x509.Certificate{Subject: subject, NotAfter: time.Now().Add(-time.Hour)}
	old := ca.Sign(t, expired, ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	renewed := ca.Sign(t, &x509.Certificate{Subject: subject, NotBefore: time.Now().Add(time.Minute)}, old.Key)
	got, err := file(t, ca.Sign(t, expired, nil).PEM(t), old.PEM(t), renewed.ChainPEM()).Identity()
	if err != nil || len(got) != 1 || !got[0].Leaf.Equal(renewed.Certificate) {
		t.Fatalf("%d identities, error %v; want the renewed one alone", len(got), err)
	}
}

func TestTrustStoreTrustsWhatKafkaWould(t *testing.T) {
	ca := testcert.NewAuthority(t)
	leaf := ca.Intermediate(t).Issue(t, subject)
	root, own := []*x509.Certificate{ca.Certificate}, leaf.Chain[:1]
	for name, c := range map[string]struct {
		source Source
		want   []*x509.Certificate
	}{
		"PEM":                  {file(t, ca.PEM()), root},
		"inline":               {Source{Certificates: string(ca.PEM())}, root},
		"a folder":             {Source{Location: filepath.Dir(testcert.File(t, "ca.crt", ca.PEM()))}, root},
		"PKCS#12":              {file(t, ca.PKCS12(t, storePassword)), root},
		"PKCS#12, open":        {file(t, must(pkcs12.Passwordless.EncodeTrustStore(root, ""))), root},
		"JKS":                  {file(t, ca.JKS(t, latin1)), root},
		"JKS with no password": {Source{Location: testcert.File(t, "a.jks", ca.JKS(t, "p"))}, root},
		"a PEM key store":      {file(t, leaf.PEM(t)), leaf.Chain},
		"a PKCS#12 key store":  {file(t, leaf.PKCS12(t, storePassword)), own},
		"a JKS key store":      {file(t, leaf.JKS(t, latin1, "other")), own},
	} {
		if got, err := c.source.Authorities(); err != nil || !got.Equal(Pool(c.want)) {
			t.Errorf("%s: the wrong certificates, error %v", name, err)
		}
	}
}

func checkError(t *testing.T, source Source, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), source.String()) || strings.Contains(err.Error(), "SECRET") {
		t.Errorf("got error %v, want one that names the store, says %q and holds no secret", err, want)
	}
}

func TestBadKeyStoreIsRefusedWithItsCause(t *testing.T) {
	ca := testcert.NewAuthority(t)
	leaf := ca.Issue(t, subject)
	p12, jks, whole := leaf.PKCS12(t, storePassword), leaf.JKS(t, latin1, keyPassword), leaf.PEM(t)
	slow := marshal([]any{[]any{asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 12, 1, 3}, derivation{Iterations: 1 << 30}}, []byte{}})
	huge := file(t)
	must(0, os.Truncate(huge.Location, maxStoreBytes+1))
	for want, sources := range map[string][]Source{
		"wrong password for the store": {file(t, leaf.PKCS12(t, "other")), file(t, leaf.JKS(t, "other", keyPassword))},
		"wrong password for the key": {
			file(t, leaf.JKS(t, latin1, "other")), file(t, encryptedKey(leaf.Key, "other", pkcs8.AES256CBC)),
			{Key: string(oldEncryptedKey(leaf)), KeyPassword: "other-SECRET"},
		},
		"no password is set":  {{Location: file(t, p12).Location}, {Key: string(encryptedKey(leaf.Key, "p", pkcs8.TripleDESCBC))}},
		"no private key":      {file(t, leaf.ChainPEM()), file(t, ca.PKCS12(t, storePassword)), file(t, ca.JKS(t, latin1))},
		"no certificate":      {file(t, leaf.KeyPEM(t))},
		"do not match":        {file(t, leaf.KeyPEM(t), ca.Issue(t, subject).ChainPEM())},
		"expired at":          {file(t, ca.Sign(t, &x509.Certificate{NotAfter: time.Now().Add(-time.Hour)}, nil).PEM(t))},
		"not valid until":     {file(t, ca.Sign(t, &x509.Certificate{NotBefore: time.Now().Add(time.Hour)}, nil).PEM(t))},
		"cut short":           {file(t, p12[:len(p12)/2]), file(t, jks[:len(jks)-1]), file(t, whole[:len(whole)-10])},
		"key is damaged":      {{Key: string(block("PRIVATE KEY", []byte("SECRET")))}},
		"not base64":          {{Key: "-----BEGIN PRIVATE KEY-----SECRET!-----END PRIVATE KEY-----"}},
		"iterations":          {file(t, block("ENCRYPTED PRIVATE KEY", slow))},
		"more than 16":        {file(t, bytes.Repeat(whole, maxKeys+1))},
		"is empty":            {file(t)},
		"not PEM":             {file(t, leaf.Certificate.Raw), {Key: "SECRET"}},
		"BER":                 {file(t, []byte("\x30\x80\x02\x01\x03"))},
		"JCEKS":               {file(t, []byte("\xce\xce\xce\xce"))},
		`"PKCS11"`:            {{Type: "PKCS11", Location: "NONE"}},
		"larger than":         {huge},
		"folder without":      {{Location: t.TempDir()}},
		"keep one":            {{Location: "a.pem", Key: "SECRET"}},
		"neither a location ": {{}},
	} {
		for _, source := range sources {
			_, err := source.Identity()
			checkError(t, source, err, want)
		}
	}
}

func TestBadTrustStoreIsRefusedWithItsCause(t *testing.T) {
	ca := testcert.NewAuthority(t)
	leaf := ca.Issue(t, subject)
	for want, source := range map[string]Source{
		"wrong password":     file(t, ca.PKCS12(t, "other")),
		"no password is set": {Location: file(t, ca.PKCS12(t, "other")).Location},
		"no certificate":     file(t, leaf.KeyPEM(t)),
		"no END line":        file(t, ca.PEM(), ca.PEM()[:100]),
		"certificate 2":      file(t, ca.PEM(), block("CERTIFICATE", []byte{0})),
		"convert it":         file(t, must(pkcs12.LegacyRC2.Encode(leaf.Key, leaf.Certificate, nil, storePassword))),
	} {
		_, err := source.Authorities()
		checkError(t, source, err, want)
	}
}

func TestSourcePrintsNoSecret(t *testing.T) {
	holder := struct{ Source Source }{Source{Password: "SECRET", KeyPassword: "SECRET", Key: "SECRET"}}
	var out bytes.Buffer
	fmt.Fprintf(&out, "%v %+v %#v %s %q", holder, holder, holder, holder, holder)
	out.Write(must(json.Marshal(holder)))
	slog.New(slog.NewTextHandler(&out, nil)).Info("", "source", holder.Source)
	if strings.Contains(out.String(), "SECRET") {
		t.Fatal(out.String())
	}
}

func FuzzSnapshot(f *testing.F) {
	ca := testcert.NewAuthority(f)
	leaf := ca.Issue(f, subject)
	f.Add(leaf.PEM(f))
	f.Add(leaf.JKS(f, "p", "p"))
	f.Add(ca.JKS(f, "p"))
	f.Add(encryptedKey(leaf.Key, "p", pkcs8.TripleDESCBC))
	f.Add(must(pkcs12.Modern2023.WithIterations(1).Encode(leaf.Key, leaf.Certificate, nil, "p")))
	f.Add(must(pkcs12.Passwordless.Encode(leaf.Key, leaf.Certificate, nil, "")))
	f.Fuzz(func(t *testing.T, data []byte) {
		snapshot := Snapshot{&Source{Password: "p"}, data}
		if identities, err := snapshot.Identity(); (err == nil) != (len(identities) > 0) {
			t.Errorf("%d identities, error %v", len(identities), err)
		}
		if certs, err := snapshot.Trusted(); (err == nil) != (len(certs) > 0) {
			t.Errorf("%d certificates, error %v", len(certs), err)
		}
	})
}
