package cli_test

import (
	"crypto/x509/pkix"
	"encoding/pem"
	"io/fs"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/klamm-io/klamm/internal/testcert"
	"github.com/klamm-io/klamm/internal/testissuer"
)

// writeStores is "stores". It writes an authority, and the stores of a broker and of CN=app, in each format.
func writeStores(ts *testscript.TestScript, _ bool, _ []string) {
	t := ts.Value(testKey{}).(*testing.T)
	ca := testcert.NewAuthority(t)
	app := ca.Issue(t, pkix.Name{CommonName: "app"})
	for name, data := range map[string][]byte{
		"ca.pem": ca.PEM(), "ca.p12": ca.PKCS12(t, "trust-pw"), "ca.jks": ca.JKS(t, "trust-pw"),
		"app.crt": app.ChainPEM(), "app.key": app.KeyPEM(t), "app.p12": app.PKCS12(t, "store-pw"), "app.jks": app.JKS(t, "store-pw", "key-pw"),
		"broker.pem":    ca.Issue(t, pkix.Name{CommonName: "broker"}, "127.0.0.1").PEM(t),
		"elsewhere.pem": ca.Issue(t, pkix.Name{CommonName: "elsewhere.test"}).PEM(t),
		"other-ca.pem":  testcert.NewAuthority(t).PEM(),
	} {
		ts.Check(os.WriteFile(ts.MkAbs(name), data, 0o600))
	}
}

// startIssuer is "issuer". It starts $ISSUER, where the client app has the secret app-secret, and puts a token of app's
// in the file token. Its endpoint is at $TOKEN_URL, and with TLS under issuer.pem at $TLS_TOKEN_URL.
func startIssuer(ts *testscript.TestScript, _ bool, _ []string) {
	issuer := testissuer.Start(ts.Value(testKey{}).(*testing.T))
	issuer.AddClient("app", "app-secret")
	endpoint, err := url.Parse(issuer.TokenURL)
	ts.Check(err)
	front := httptest.NewTLSServer(httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: endpoint.Host}))
	ts.Defer(front.Close)
	ts.Setenv("ISSUER", issuer.URL)
	ts.Setenv("TOKEN_URL", issuer.TokenURL)
	ts.Setenv("TLS_TOKEN_URL", front.URL+endpoint.Path)
	ts.Check(os.WriteFile(ts.MkAbs("issuer.pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw}), 0o600))
	ts.Check(os.WriteFile(ts.MkAbs("token"), []byte(issuer.Token("app", nil)+"\n"), 0o600))
}

// expand is "expand FILE...". It fills in the script's variables.
func expand(ts *testscript.TestScript, _ bool, files []string) {
	for _, name := range files {
		ts.Check(os.WriteFile(ts.MkAbs(name), []byte(os.Expand(ts.ReadFile(name), ts.Getenv)), 0o600))
	}
}

// checkPrivate is "private FOLDER". It fails if anyone but the owner may use the folder, or anything in it.
func checkPrivate(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(filepath.Walk(ts.MkAbs(args[0]), func(path string, info fs.FileInfo, err error) error {
		if err == nil && runtime.GOOS != "windows" && info.Mode().Perm()&0o077 != 0 {
			ts.Fatalf("%s has the mode %v", path, info.Mode())
		}
		return err
	}))
}
