package config

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/keystore"
)

func TestVariableFindsItsListenerHoweverItIsSpelled(t *testing.T) {
	const text = "listeners=SASL_SSL://:1\nssl.keystore.location=k\n" + joining +
		"listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=" + scramModule + "username=file password=b;"
	for _, name := range []string{
		"KAFKA_LISTENER_NAME_SASL_SSL_SCRAM___SHA___256", "KAFKA_LISTENER_NAME_SASL__SSL_SCRAM___SHA___256", "KAFKA_LISTENER_NAME_SASL_SSL_SCRAM-SHA-256",
		"KAFKA_CFG_LISTENER_NAME_SASL_SSL_SCRAM__SHA__256", "KLAMM_LISTENER_NAME_SASL_SSL_SCRAM_SHA_256",
	} {
		c := withText(t, text, name+"_SASL_JAAS_CONFIG="+scramModule+"username=variable password=b;")
		wantEqual(t, c.InterBroker.Login.Username, "variable")
		find(t, c.DescribeBroker(Dynamic{}), "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config")
	}
}

func TestVariableThatFitsTwoListenersStopsTheStart(t *testing.T) {
	const text = "listeners=A_B://:1,A-B://:2\nlistener.security.protocol.map=A_B:PLAINTEXT,A-B:PLAINTEXT"
	_, _, err := loadText(t, text, "KAFKA_LISTENER_NAME_A_B_MAX_CONNECTIONS=1")
	wantError(t, "one underscore", err, "could be that of")
	live := withText(t, text, "KAFKA_LISTENER_NAME_A__B_MAX_CONNECTIONS=1").Live(Dynamic{})
	wantEqual(t, live.Listeners, map[string]LiveListener{"A_B": {1, maxInt, nil}, "A-B": {maxInt, maxInt, nil}})
}

func TestVariablesOfKafkasImageNameStoresAndTheirPasswords(t *testing.T) {
	c := withText(t, onSSL, "KAFKA_SSL_KEYSTORE_FILENAME=node.jks", "KAFKA_SSL_KEYSTORE_CREDENTIALS="+writeFile(t, []byte("a\n")),
		"KAFKA_SSL_KEY_CREDENTIALS="+writeFile(t, []byte("b")), "KAFKA_SSL_TRUSTSTORE_FILENAME=trust.jks", "KLAMM_SSL_TRUSTSTORE_LOCATION=ours")
	wantEqual(t, c.Listeners[0].TLS.Keystore, keystore.Source{Location: filepath.Join(imageSecrets, "node.jks"), Password: "a", KeyPassword: "b"})
	wantEqual(t, c.Listeners[0].TLS.Truststore.Location, "ours")

	_, _, err := loadText(t, onSSL, "KAFKA_SSL_KEY_CREDENTIALS="+filepath.Join(t.TempDir(), "missing"))
	wantError(t, "a missing file", err, "KAFKA_SSL_KEY_CREDENTIALS: ssl.key.password cannot be read")
}

func TestProtectiveVariableIsNeverDroppedInSilence(t *testing.T) {
	for name := range strings.FieldsSeq(`KAFKA_SSL_CLIENT_AUTHENTICATION KAFKA_TLS_CLIENT_AUTH KAFKA_CLIENT_USERS KAFKA_SASL_MECHANISMS
		KAFKA_SUPER_USER KAFKA_AUTHORIZER KAFKA_SECURITY_PROTOCOL KAFKA_LISTENER_NAME_OUTSIDE_SSL_CLIENT_AUTH KAFKA_LISTENER_NAME_SSL_COLOUR
		KAFKA_LISTENER_NAME_SSL_SSL_CLIENT_AUTH KAFKA_MAX_CONNECTION KAFKA_JAAS_CONFIG`) {
		if _, notices, err := loadText(t, "", name+"=required"); err == nil && !strings.Contains(logged(t, notices), "WARN") {
			t.Errorf("%s is dropped", name)
		}
	}
}
