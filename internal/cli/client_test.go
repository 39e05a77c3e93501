package cli_test

import (
	"crypto/tls"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/klamm-io/klamm/internal/clienttest"
)

type testKey struct{}

// startTLSRelay is "tlsrelay". It puts TLS in front of $ADDR, at $TLS_ADDR, and demands a client's
// certificate. Both sides' is in cert.pem and key.pem.
func startTLSRelay(ts *testscript.TestScript, _ bool, _ []string) {
	t := ts.Value(testKey{}).(*testing.T)
	cert := clienttest.NewCertificate(t)
	config := cert.Server()
	config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, cert.Pool
	ts.Setenv("TLS_ADDR", clienttest.NewTLSRelay(t, nil, ts.Getenv("ADDR"), config).Addr)
	ts.Check(os.WriteFile(ts.MkAbs("cert.pem"), cert.CertPEM, 0o600))
	ts.Check(os.WriteFile(ts.MkAbs("key.pem"), cert.KeyPEM, 0o600))
}

// unescape is "unescape FILE TEXT...". It writes the texts, which have Go's escapes, to a file.
// A number among them repeats the next text.
func unescape(ts *testscript.TestScript, _ bool, args []string) {
	var data []byte
	times := 1
	for _, arg := range args[1:] {
		if n, err := strconv.Atoi(arg); err == nil {
			times = n
			continue
		}
		text, err := strconv.Unquote(`"` + arg + `"`)
		ts.Check(err)
		data, times = append(data, strings.Repeat(text, times)...), 1
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), data, 0o600))
}
