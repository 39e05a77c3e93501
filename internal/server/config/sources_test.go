package config

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
)

func writeFile(t *testing.T, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "server.properties")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func encode(t *testing.T, e encoding.Encoding, text string) []byte {
	t.Helper()
	data, err := e.NewEncoder().Bytes([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestFileLoadsHoweverItWasSaved(t *testing.T) {
	data, err := os.ReadFile("testdata/server.properties")
	if err != nil {
		t.Fatal(err)
	}
	text := strings.ReplaceAll(string(data), "\r", "")
	_, noComment, _ := strings.Cut(text, "\n")
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	want, _ := mustLoad(t, Sources{File: "testdata/server.properties"})
	for name, saved := range map[string][]byte{
		"CRLF":             []byte(crlf),
		"CR":               []byte(strings.ReplaceAll(text, "\n", "\r")),
		"UTF-8 with a BOM": encode(t, unicode.UTF8BOM, noComment),
		"UTF-16LE":         encode(t, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), crlf),
		"UTF-16BE":         encode(t, unicode.UTF16(unicode.BigEndian, unicode.UseBOM), text),
		"trailing spaces":  []byte(strings.ReplaceAll(text, "\n", " \t\n")),
		"spaces around =":  []byte(strings.ReplaceAll(text, "=", " = ")),
		"no last newline":  []byte(strings.TrimSpace(text)),
		"escapes":          []byte(strings.ReplaceAll(text, "é", `\u00e9`)),
		"Latin-1 comment":  append(encode(t, charmap.ISO8859_1, "# été\n"), text...),
	} {
		got, _, err := Load(Sources{File: writeFile(t, saved)})
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if diff := cmp.Diff(want, got, cmp.AllowUnexported(Config{}, groupRules{}, bounds{})); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestUnreadableFileNamesTheCause(t *testing.T) {
	for want, saved := range map[string][]byte{
		"byte order mark":        encode(t, unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), "node.id=1\n"),
		"save the file as UTF-8": encode(t, charmap.ISO8859_1, "log.dirs=/données\n"),
		"control character":      []byte(`log.dirs=C:\tmp\kafka`),
		"Line 2":                 []byte("node.id=1\nlog.dirs=C:\\users\n"),
		"its own line":           []byte("log.dirs=/data # the big disk"),
		"larger than":            bytes.Repeat([]byte("#\n"), maxFileBytes),
	} {
		_, _, err := Load(Sources{File: writeFile(t, saved)})
		wantError(t, "the cause", err, want)
		wantError(t, "the file", err, "server.properties")
	}
	_, _, err := Load(Sources{File: "testdata/missing"})
	wantError(t, "a missing file", err, "testdata/missing")
}

func TestStrongerSourceWins(t *testing.T) {
	env := []string{"KLAMM_NUM_PARTITIONS=6", "KAFKA_CFG_NUM_PARTITIONS=5", "KAFKA_NUM_PARTITIONS=4"}
	const file = "testdata/server.properties"
	for want, sources := range map[int32]Sources{
		3: {File: file},
		4: {File: file, Env: env[2:]},
		5: {File: file, Env: env[1:]},
		6: {File: file, Env: env},
		7: {File: file, Env: env, Set: pairs("num.partitions=7")},
	} {
		if c, _ := mustLoad(t, sources); c.NumPartitions != want {
			t.Errorf("%+v gives %d partitions, want %d", sources, c.NumPartitions, want)
		}
	}
}

func TestVariablesOfOtherProgramsAreLeftAlone(t *testing.T) {
	c, notices := mustLoad(t, Sources{Env: []string{
		"CLUSTER_ID=5L6g3nShT-eMCtK--X86sw", "KAFKA_BROKER_ID=4", "PATH=/bin",
		"KAFKA_PORT=tcp://10.0.0.1:9092", "KAFKA_PORT_9092_TCP_ADDR=10.0.0.1", "KAFKA_SSL_SERVICE_HOST=10.0.0.1",
		"KLAMM_BROKERS=localhost:9092", "KLAMM_CLI_PASSWORD=x", "KLAMM_PORT=tcp://10.0.0.1:9092", "KLAMM_SERVICE_PORT_CLIENT=9092", "KLAMM_UI_PORT_80_TCP=tcp://10.0.0.1:80",
		"KAFKA_OPTS=-Dx=y", "KAFKA_HEAP_OPTS=-Xmx1G", "KAFKA_JMX_PORT=9101", "KAFKA_LOG4J_LOGGERS=a=WARN", "KAFKA_HOME=/opt", "KAFKA_VERSION=4",
	}})
	if c.ClusterID != "5L6g3nShT-eMCtK--X86sw" || c.NodeID != 4 || len(notices) > 0 {
		t.Errorf("got %+v and notices %v", c, notices)
	}
}

func TestMistakenVariablesAreReported(t *testing.T) {
	for _, variable := range []string{"KAFKA_NUM_PARTITION=3", "KAFKA_CFG_COLOUR=red", "KLAMM_COLOUR=red", "KLAMM_PORT=9093"} {
		if _, notices := mustLoad(t, Sources{Env: []string{variable}}); len(notices) != 1 {
			t.Errorf("%s: got notices %v, want one", variable, notices)
		}
	}
}

func FuzzLoad(f *testing.F) {
	f.Add([]byte("listeners=A://[::1]:0,C://:1\ncontroller.listener.names=C\nlistener.security.protocol.map=A:PLAINTEXT"))
	f.Add([]byte("log.retention.hours : -1\r\nlog.dirs=a\\\r\n b\ncontroller.quorum.voters=1@h:1\nssl.key.password=\\u00e9"))
	f.Add([]byte(onSASL + joining + forSASL + "plain.sasl.jaas.config=" + plainModule + "username=a password='b' user_a=b;"))
	f.Add([]byte(onSSL + "LISTENER_NAME_SSL_SSL_CLIENT_AUTH=required\nssl.cipher.suites=TLS_AES_256_GCM_SHA384\nmax.connections.per.ip.overrides=[::1]:2"))
	f.Add([]byte(bearer + withACL + "sasl.scram.initial.users=a=b,c=d\ncluster.secret=${a:b:c}"))
	f.Add([]byte("\xff\xfen\x00=\x001\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		values, err := parseProperties(string(data))
		all := settings{}
		for name, text := range values {
			// Such settings would have the fuzzer open whatever file it names.
			if strings.HasSuffix(name, fileSuffix) || name == jaasFileKey || name == providersKey {
				return
			}
			all[name] = setting{text: text}
		}
		if err != nil {
			return
		}
		c, _, err := load(all, nil)
		if err != nil {
			return
		}
		if len(c.Listeners) == 0 || c.LogDir == "" || c.QueuedMaxRequestBytes < int64(c.SocketRequestMaxBytes) {
			t.Fatalf("loaded %+v", c)
		}
		for _, e := range c.DescribeBroker(Dynamic{}) {
			if _, set := c.static[e.Name]; set && e.Source != static {
				t.Fatalf("%s was accepted and did not take effect", show(e))
			}
		}
	})
}
