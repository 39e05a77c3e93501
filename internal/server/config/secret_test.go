package config

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func wantNoSecret(t *testing.T, shown any) {
	t.Helper()
	if text := fmt.Sprint(shown); strings.Contains(text, "SECRET") {
		t.Errorf("a secret leaked:\n%s", text)
	}
}

func TestNoSecretIsLoggedPrintedOrDescribed(t *testing.T) {
	// The key lacks its backslashes, so its later lines are read as keys.
	c, notices, err := loadText(t, joining+`listeners=SASL_SSL://:1
ssl.keystore.password=SECRET
ssl.keystore.key=-----BEGIN PRIVATE KEY-----
MIIEvQSECRETBADANBgkq==
listener.name.sasl_ssl.plain.sasl.jaas.config=`+plainModule+`username=a password=SECRET user_a=SECRET;
sasl.oauthbearer.client.credentials.client.secret=SECRET
sasl.oauthbearer.assertion.private.key.passphrase=SECRET
sasl.scram.initial.users=a=SECRET
my.plugin.token=SECRET
`, "KAFKA_SSL_KEY_PASSWORD=SECRET", "KLAMM_TOKEN=SECRET", "KAFKA_CLIENT_PASSWORDS=SECRET")
	if err != nil {
		t.Fatal(err)
	}
	const rotated = "listener.name.sasl_ssl.ssl.keystore.password"
	dyn := Dynamic{Broker: map[string]string{rotated: "SECRET"}}
	wantNoSecret(t, logged(t, notices))
	for _, v := range []any{c, *c, c.Listeners[0].TLS, c.Listeners[0].SASL, c.InterBroker.Login, c.FirstUsers, dyn, c.Live(dyn).Listeners["SASL_SSL"].TLS} {
		var log bytes.Buffer
		slog.New(slog.NewTextHandler(&log, nil)).Info("", "v", v)
		wantNoSecret(t, fmt.Sprintf("%v %+[1]v %#[1]v %s", v, &log))
	}
	entries := c.DescribeBroker(dyn)
	encoded, err := json.Marshal([]any{c, entries, c.ControllerDefaults(), c.GroupDefaults()})
	if err != nil {
		t.Fatal(err)
	}
	wantNoSecret(t, string(encoded))
	if e := find(t, entries, rotated); !e.Sensitive || e.ReadOnly || show(e) != rotated+"=null/2 ["+rotated+"=/2 ssl.keystore.password=/4]" {
		t.Errorf("got %+v", e)
	}
}

func TestSecretsComeFromFilesHoweverTheyWereSaved(t *testing.T) {
	windows := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	c := withText(t, "",
		"KLAMM_CLUSTER_SECRET_FILE="+writeFile(t, encode(t, windows, "0123456789abcdef${a:b}\r\n")),
		"KLAMM_SASL_SCRAM_INITIAL_USERS_FILE="+writeFile(t, encode(t, unicode.UTF8BOM, "# Ours\r\nann = a,b=c\r\n\r\nbob=#d")))
	wantEqual(t, string(c.ClusterSecret), "0123456789abcdef${a:b}")
	wantEqual(t, c.FirstUsers, map[string]Secret{"ann": "a,b=c", "bob": "#d"})
	wantEqual(t, withText(t, "", "KLAMM_SASL_SCRAM_INITIAL_USERS_FILE="+writeFile(t, []byte("a=b,c=d"))).FirstUsers, map[string]Secret{"a": "b,c=d"})
	wantEqual(t, withText(t, "", "KLAMM_SASL_SCRAM_INITIAL_USERS=a=b, c=d").FirstUsers, map[string]Secret{"a": "b", "c": "d"})

	_, _, err := loadText(t, "", "KLAMM_CLUSTER_SECRET_FILE="+writeFile(t, bytes.Repeat([]byte{0xc1}, 32)))
	wantError(t, "random bytes", err, "not valid text")
	_, _, err = loadText(t, "", "KLAMM_SASL_SCRAM_INITIAL_USERS_FILE="+writeFile(t, nil))
	wantError(t, "an empty file", err, "has no user")
}

func TestSecretInAFileThatOthersCanReadIsNamed(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("files have no such mode")
	}
	exposed := func(text string) string {
		path := writeFile(t, []byte(text))
		if err := os.Chmod(path, 0o644); err != nil {
			t.Fatal(err)
		}
		return path
	}
	const secret = "0123456789abcdef"
	settings, file, key := exposed("cluster.secret="+secret), exposed(secret), exposed("")
	for path, sources := range map[string]Sources{
		settings: {File: settings},
		file:     {Set: map[string]string{"cluster.secret.file": file}},
		key:      {Set: map[string]string{"listeners": "SSL://:1", "ssl.keystore.location": key}},
		"":       {File: exposed("config.providers=env\ncluster.secret=${env:S}"), Env: []string{"S=" + secret}},
	} {
		_, notices := mustLoad(t, sources)
		if log := logged(t, notices); !strings.Contains(log, path) || strings.Contains(log, "chmod 600") == (path == "") {
			t.Errorf("%q: got %q", path, log)
		}
	}
}

const providerPackage = "org.apache.kafka.common.config.provider."

func TestProvidersFillInReferences(t *testing.T) {
	file := filepath.ToSlash(writeFile(t, []byte("store = s${env:A}\r\nann=a1\r\n")))
	dir, name := filepath.Split(filepath.ToSlash(writeFile(t, []byte("k3y\n"))))
	c := withText(t, `config.providers=file,secrets,env
config.providers.file.class=`+providerPackage+`FileConfigProvider
config.providers.secrets.class=`+providerPackage+`DirectoryConfigProvider
config.providers.secrets.param.allowed.paths=`+dir+`
config.providers.env.param.allowlist.pattern=[A-C]
listeners=SASL_SSL://:${env:A}${env:B}
ssl.keystore.location=k
ssl.keystore.password=${file:`+file+`:store}
ssl.key.password=${secrets:`+dir+":"+name+`}
listener.name.sasl_ssl.plain.sasl.jaas.config=`+plainModule+`user_ann="${file:`+file+`:ann}";
metric.reporters=${vault:unused}`, "A=1", "B=2")
	l := c.Listeners[0]
	if store := l.TLS.Keystore; l.Port != 12 || store.Password != "s${env:A}" || store.KeyPassword != "k3y" || l.SASL.PlainUsers["ann"] != "a1" {
		t.Errorf("got port %d, passwords %q and %q, and users %v", l.Port, store.Password, store.KeyPassword, l.SASL.PlainUsers)
	}
}

func TestReferenceThatIsNotResolvedStopsTheStart(t *testing.T) {
	file := filepath.ToSlash(writeFile(t, []byte("a=SECRET")))
	const providers = "config.providers=file,dir,env,vault\nssl.key.password="
	for text, want := range map[string]string{
		"ssl.key.password=${file:" + file + ":a}":                                             "not in config.providers",
		providers + "${SECRET:x}":                                                             "not in config.providers",
		providers + "${SECRET}":                                                               "placeholder",
		providers + "${file:" + file + ":b}":                                                  "no such key",
		providers + "${file:testdata/missing:a}":                                              "testdata/missing",
		providers + "${dir:testdata:../key.go}":                                               "name of a file in the folder",
		providers + "SECRET${env:B}":                                                          "not set",
		providers + "${vault:a:b}":                                                            "Java plug-ins",
		providers + "${env:A}\nconfig.providers.env.param.allowlist.pattern=AB":               "allowlist.pattern",
		providers + "${file:" + file + ":a}\nconfig.providers.file.param.allowed.paths=/keys": "allowed.paths",
		providers + "\nnum.partitions=${env:A}":                                               "once its references are resolved",
	} {
		_, _, err := loadText(t, text, "A=SECRET")
		wantError(t, text, err, want)
		wantNoSecret(t, err)
	}
}
