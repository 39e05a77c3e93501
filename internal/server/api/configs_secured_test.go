package api_test

import (
	"crypto/tls"
	"crypto/x509/pkix"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/testcert"
)

func TestKeyStoreChangesAtRunTimeOnlyToOneThatWorks(t *testing.T) {
	const prefix = "listener.name.ssl.ssl.keystore."
	ca := testcert.NewAuthority(t)
	first := testcert.File(t, "first.pem", ca.Issue(t, pkix.Name{CommonName: "first"}, "localhost").PEM(t))
	second := testcert.File(t, "second.jks", ca.Issue(t, pkix.Name{CommonName: "second"}, "localhost").JKS(t, "SECRET", "SECRET"))
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, map[string]string{"listeners": "PLAINTEXT://localhost:9092,SSL://localhost:9093", "ssl.keystore.location": first})
		wantCertificate := func(want string) {
			t.Helper()
			synctest.Wait()
			raw, err := m.Net.Dial(t.Context(), "tcp", "localhost:9093")
			if err != nil {
				t.Fatal(err)
			}
			defer raw.Close()
			conn := tls.Client(raw, &tls.Config{RootCAs: ca.Pool(), ServerName: "localhost"})
			if err := conn.Handshake(); err != nil {
				t.Fatal(err)
			}
			if got := conn.ConnectionState().PeerCertificates[0].Subject.CommonName; got != want {
				t.Errorf("the listener shows the %s certificate, want the %s", got, want)
			}
		}
		c := m.Dial()
		wrong := stepsRequest(brokerSettings("1"), setConfig(prefix+"location", second), setConfig(prefix+"password", "SECRET2"))
		r := nodetest.Ask[*kmsg.IncrementalAlterConfigsResponse](c, wrong).Resources[0]
		if r.ErrorCode != kerr.InvalidRequest.Code || strings.Contains(*r.ErrorMessage, "SECRET") {
			t.Errorf("a wrong password gives %+v", r)
		}
		wantCertificate("first")

		wantAltered(t, c, stepsRequest(brokerSettings("1"), setConfig(prefix+"location", second), setConfig(prefix+"password", "SECRET")), nil)
		wantCertificate("second")
		m.Kill()
		m.MustBoot()
		wantCertificate("second")

		req := &kmsg.DescribeConfigsRequest{Version: 4, Resources: []configSubject{brokerSettings("1", prefix+"password")}, IncludeSynonyms: true}
		e := nodetest.Ask[*kmsg.DescribeConfigsResponse](m.Dial(), req).Resources[0].Configs[0]
		if !e.IsSensitive || e.Value != nil || len(e.ConfigSynonyms) != 1 || e.ConfigSynonyms[0].Value != nil {
			t.Errorf("the password is described as %+v", e)
		}
	})
}

func TestHandlersAtMostDoubleInOneChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := nodetest.Start(t, nil).Dial()
		wantAltered(t, c, stepsRequest(brokerSettings("1"), setConfig("num.io.threads", "32")), kerr.InvalidRequest)
		wantAltered(t, c, stepsRequest(brokerSettings("1"), setConfig("num.io.threads", "16")), nil)
		wantAltered(t, c, stepsRequest(brokerSettings("1"), setConfig("num.io.threads", "32")), nil)
		wantSettings(t, c, brokerSettings("1", "num.io.threads"), "num.io.threads=32/2")
	})
}
