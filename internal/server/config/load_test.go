package config

import (
	"bytes"
	"log/slog"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// pairs reads "key=value key=value".
func pairs(text string) map[string]string {
	m := map[string]string{}
	for pair := range strings.FieldsSeq(text) {
		name, value, _ := strings.Cut(pair, "=")
		m[name] = value
	}
	return m
}

func mustLoad(t *testing.T, sources Sources) (*Config, []Notice) {
	t.Helper()
	c, notices, err := Load(sources)
	if err != nil {
		t.Fatal(err)
	}
	return c, notices
}

func with(t *testing.T, settings string) *Config {
	t.Helper()
	c, _ := mustLoad(t, Sources{Set: pairs(settings)})
	return c
}

func logged(t *testing.T, notices []Notice) string {
	var out bytes.Buffer
	for _, n := range notices {
		n.Log(t.Context(), slog.New(slog.NewTextHandler(&out, nil)))
	}
	return out.String()
}

func wantError(t *testing.T, what string, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got error %v, want one with %q", what, err, want)
	}
}

func TestEveryRowOfTheTableIsSound(t *testing.T) {
	seen := map[string]bool{}
	for _, k := range slices.Concat(staticKeys(), dynamicKeys(new(Topic))) {
		if text, _, ok := k.resolve(layers{}); ok == k.optional || text != k.def {
			t.Errorf("%s: the default %q resolves to %q, %v", k.name, k.def, text, ok)
		}
		if !strings.HasSuffix(k.doc, ".") {
			t.Errorf("%s: the documentation is not a sentence: %q", k.name, k.doc)
		}
		for _, a := range k.broker {
			if seen[a.name] {
				t.Errorf("%s sets two keys", a.name)
			}
			seen[a.name] = true
		}
	}
}

func TestDefaultsExposeNothingAndBoundMemory(t *testing.T) {
	c, notices := mustLoad(t, Sources{})
	if want := []Listener{{Name: "PLAINTEXT", Host: "localhost", Port: 9092}}; !slices.Equal(c.Listeners, want) {
		t.Errorf("listeners are %v, want %v", c.Listeners, want)
	}
	if c.QueuedMaxRequestBytes != 256<<20 || c.QueuedMaxResponseBytes != 256<<20 || len(notices) > 0 {
		t.Errorf("got %+v and notices %v", c, notices)
	}
	if topic := c.Topic(Dynamic{}, nil); topic.WriteCaching || !topic.Delete || topic.Compact {
		t.Errorf("topics default to %+v", topic)
	}
}

func TestCombinedKRaftNodeLoadsWithoutAWarning(t *testing.T) {
	c, notices := mustLoad(t, Sources{File: "testdata/server.properties"})
	want := []Listener{
		{Name: "PLAINTEXT", Port: 9092, AdvertisedHost: "kafka.example", AdvertisedPort: 9092},
		{Name: "CONTROLLER", Port: 9093, Controller: true, AdvertisedHost: "localhost", AdvertisedPort: 9093},
	}
	if diff := cmp.Diff(want, c.Listeners); diff != "" {
		t.Error(diff)
	}
	if c.NodeID != 7 || c.LogDir != "/var/lib/données" || c.NumPartitions != 3 || c.RetentionCheckInterval != time.Minute {
		t.Errorf("got %+v", c)
	}
	if log := logged(t, notices); strings.Contains(log, "WARN") || strings.Count(log, "num.network.threads") != 1 {
		t.Errorf("want no warning and one mention of num.network.threads, got:\n%s", log)
	}
}

func TestListenersAreMatchedByName(t *testing.T) {
	c := with(t, `listeners=CTRL://:9093,inside://[::1]:0,OUT_SIDE://0.0.0.0:29092 controller.listener.names=ctrl
		advertised.listeners=out_side://[2001:db8::1]:443,INSIDE://:1 listener.security.protocol.map=INSIDE:plaintext,OUT_SIDE:PLAINTEXT`)
	want := []Listener{
		{Name: "INSIDE", Host: "::1", AdvertisedPort: 1},
		{Name: "OUT_SIDE", Host: "0.0.0.0", Port: 29092, AdvertisedHost: "2001:db8::1", AdvertisedPort: 443},
		{Name: "CTRL", Port: 9093, Controller: true},
	}
	if diff := cmp.Diff(want, c.Listeners); diff != "" {
		t.Error(diff)
	}
}

func TestSettingsThatStopTheStart(t *testing.T) {
	for settings, want := range map[string]string{
		"listeners=SSL://:9093":                                                   "SSL needs a key",
		"listener.security.protocol.map=PLAINTEXT:SASL_SSL":                       "SASL_SSL needs a key",
		"listeners=A://:1 listener.security.protocol.map=A:SSL,a:PLAINTEXT":       "two protocols",
		"listeners=SSL://:1 listener.security.protocol.map=A:PLAINTEXT":           "SSL needs a key",
		"listener.security.protocol.map=A:TLS":                                    "NAME:PROTOCOL",
		"listeners=SECURE://:1":                                                   "has no protocol",
		"listeners=localhost:9092":                                                "NAME://HOST:PORT",
		"listeners=PLAINTEXT://:65536":                                            "NAME://HOST:PORT",
		"listeners=PLAINTEXT://:1,plaintext://:2":                                 "twice",
		"listeners=C://:1 controller.listener.names=C":                            "none for clients",
		"advertised.listeners=PLAINTEXT://0.0.0.0:9092":                           "no client can dial",
		"advertised.listeners=SSL://a:1":                                          "but listeners does not",
		"remote.log.storage.system.enable=TRUE":                                   "no remote storage",
		"log.cleaner.enable=false":                                                "always compacts",
		"log.cleaner.threads=0":                                                   "always compacts",
		"log.dirs=/a,/b":                                                          "exactly one folder",
		"log.dirs=":                                                               "exactly one folder",
		"log.dirs=${env:DATA}":                                                    "placeholder",
		`log.dirs="/data"`:                                                        "quotes",
		"zookeeper.connect=zk:2181":                                               "ZooKeeper",
		"num.partitions=1,000":                                                    `num.partitions="1,000" must be a whole number from 1 to 10000`,
		"offsets.topic.num.partitions=20000":                                      `must be a whole number from 1 to 10000`,
		"auto.create.topics.enable=yes":                                           "true or false",
		"log.retention.hours=0":                                                   "for no limit, use -1",
		"log.retention.hours=1.5":                                                 "whole number",
		"log.roll.hours=-1":                                                       "whole number",
		"queued.max.request.bytes=1000":                                           "at least socket.request.max.bytes",
		"group.min.session.timeout.ms=2 group.max.session.timeout.ms=1":           "must not be above",
		"log.cleaner.min.compaction.lag.ms=2 log.cleaner.max.compaction.lag.ms=1": "must not be above",
	} {
		_, _, err := Load(Sources{Set: pairs(settings)})
		wantError(t, settings, err, want)
	}
}

func TestOneErrorNamesEveryBadValueAndItsOrigin(t *testing.T) {
	_, _, err := Load(Sources{Env: []string{"KAFKA_NODE_ID=x"}, Set: pairs("num.partitions=0")})
	wantError(t, "the variable", err, `KAFKA_NODE_ID: node.id="x"`)
	wantError(t, "the flag", err, `num.partitions="0"`)
}

func TestProtectionsThatAreTurnedOffAreAccepted(t *testing.T) {
	_, notices := mustLoad(t, Sources{Set: pairs(`authorizer.class.name= max.connections=2147483647 log.cleaner.enable=True
		remote.log.storage.system.enable=false security.inter.broker.protocol=PLAINTEXT broker.id=-1`)})
	if len(notices) > 0 {
		t.Errorf("got notices %v", notices)
	}
}

func TestWarnings(t *testing.T) {
	for settings, want := range map[string]string{
		"num.partition=3":                             `the nearest known one is num.partitions" about=num.partition`,
		"retention.ms=1":                              "the nearest known one is log.retention.ms",
		"AUTO_CREATE_TOPICS_ENABLE=false":             "the nearest known one is auto.create.topics.enable",
		"log.retention.ms=1 log.retention.hours=2":    `because log.retention.ms is set too" about=log.retention.hours`,
		"node.id=1 broker.id=2":                       `because node.id is set too" about=broker.id`,
		"offsets.topic.replication.factor=3":          "only one copy",
		"controller.quorum.voters=1@a:1,2@b:1":        "losing either",
		"min.insync.replicas=2":                       "only one copy",
		"default.replication.factor=3":                "are refused unless",
		"advertised.listeners=PLAINTEXT://kafka:9092": "only clients on this host",
	} {
		_, notices := mustLoad(t, Sources{Set: pairs(settings)})
		if log := logged(t, notices); len(notices) != 1 || !strings.Contains(log, "WARN") || !strings.Contains(log, want) {
			t.Errorf("%s: want one warning with %q, got:\n%s", settings, want, log)
		}
	}
}

func TestRequestBudgetAlwaysFitsTheLargestRequest(t *testing.T) {
	for settings, want := range map[string]int64{
		"socket.request.max.bytes=1000000000":                       1e9,
		"queued.max.request.bytes=-1":                               math.MaxInt64,
		"queued.max.request.bytes=500 socket.request.max.bytes=500": 500,
	} {
		if got := with(t, settings).QueuedMaxRequestBytes; got != want {
			t.Errorf("%s: got %d, want %d", settings, got, want)
		}
	}
}

func TestHugeDurationsDoNotOverflow(t *testing.T) {
	c := with(t, "connections.max.idle.ms=-1 log.retention.check.interval.ms="+unlimited+" offsets.retention.minutes=2147483647")
	for _, d := range []time.Duration{c.ConnectionsMaxIdle, c.RetentionCheckInterval, c.OffsetsRetention} {
		if d != century {
			t.Errorf("got %v, want a century", d)
		}
	}
}
