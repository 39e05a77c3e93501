package ecosystem

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/rig"
)

var (
	fencedBlock = regexp.MustCompile("(?s)```\\w+\n(.*?)```")
	loopback    = regexp.MustCompile(`127\.0\.0\.1:\d+`)
)

// It takes seconds, so unlike the other scenarios it always runs.
func TestMovingByBackupAndBackToTheOldClusterWorksAsPrinted(t *testing.T) {
	m := startMove(t)
	if out := m.follow("klamm backup saved"); !strings.Contains(out, "has set min.insync.replicas=1") {
		t.Errorf("the restore does not warn of the default that Kafka has stored:\n%s", out)
	}
	m.follow("for side in")
	m.run("sort old.json >sorted.json; sort new.json | cmp - sorted.json") // With their offsets.
	m.to.awaitGroup("billing", "orders", offsets{0: 50, 1: 60, 2: 70})
	m.checkAccess()

	m.follow("klamm config get min.insync.replicas")
	m.follow("klamm group reset way-back")
	m.to.write("orders", numbers(300, 330))
	if _, err := m.try(m.block("for side in")); err == nil || !strings.Contains(err.Error(), "old.txt new.txt differ") {
		t.Errorf("with records on one side only, the comparison gives %v", err)
	}
	m.follow("klamm consume orders --group way-back")
	m.follow("for side in")
	m.from.awaitGroup("billing", "orders", m.from.highWatermarks("orders"))
	must(t, same("the number of records in Kafka", len(m.from.readCommitted("orders")), 298+1-10+30))
	m.checkKafkaGetsNoRecordsRestored()
}

// checkKafkaGetsNoRecordsRestored requires the refusal to come before any change, with a remedy that works.
func (m *move) checkKafkaGetsNoRecordsRestored() {
	m.t.Helper()
	m.run("for n in 1 2; do echo $n | klamm produce later --profile new; done; klamm backup later --topic later --profile new")
	if _, err := m.try("klamm restore later --profile old"); err == nil || !strings.Contains(err.Error(), "--no-records") {
		m.t.Errorf("a restore of records into Kafka gives %v", err)
	}
	if topics := m.run("klamm topic list --profile old"); strings.Contains(topics, "later") {
		m.t.Errorf("the refused restore has made its topic:\n%s", topics)
	}
	m.run("klamm restore later --no-records --profile old; klamm topic describe later --profile old")
}

func TestMovingByMirrorMakerAndBackToANewClusterWorksAsPrinted(t *testing.T) {
	skipUnlessSlow(t)
	m := startMove(t)
	m.mirror(numbers(300, 330))

	kafka, process := startSecuredKafka(t, "another password")
	m.from, m.to, m.login = m.to, kafka, process.Secured[rig.SASLPlaintext]
	m.run("rm -r layout; klamm user delete shop --yes -b " + kafka.bootstrap())
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	m.follow("klamm profile add")
	m.follow("klamm user list")
	m.mirror(numbers(330, 360))
}

// move follows docs/moving.md in a folder of its own.
type move struct {
	t        *testing.T
	dir      string
	page     string
	from, to *brokers
	login    string // The address at which the new cluster asks for one.
}

func startSecuredKafka(t *testing.T, password string) (*brokers, *rig.Broker) {
	t.Helper()
	return startBroker(t, func(ctx context.Context, opts rig.Options) (*rig.Broker, error) {
		opts.Security = rig.Security{ACLs: true, Users: map[string]string{"shop": password}}
		opts.Settings = map[string]string{"offsets.topic.num.partitions": "1", "transaction.state.log.num.partitions": "1"}
		return rig.StartKafka(ctx, opts)
	})
}

// startMove fills a Kafka, and follows the page up to the copy.
func startMove(t *testing.T) *move {
	t.Helper()
	page, err := os.ReadFile("../../docs/moving.md")
	must(t, err)
	kafka, process := startSecuredKafka(t, "tea")
	m := &move{t: t, dir: t.TempDir(), page: string(page), from: kafka}
	binary, err := rig.BuildKlamm()
	must(t, err)
	must(t, os.Symlink(binary, filepath.Join(m.dir, "klamm")))
	t.Setenv("PATH", m.dir+string(filepath.ListSeparator)+os.Getenv("PATH"))
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	t.Setenv("KLAMM_HTTP_LISTENER", "off")
	m.fill()

	properties, err := os.ReadFile(process.Properties())
	must(t, err)
	moved := map[string]string{}
	m.save("server.properties", loopback.ReplaceAllStringFunc(string(properties), func(addr string) string {
		if moved[addr] == "" {
			moved[addr] = freeAddr(t)
		}
		return moved[addr]
	}))
	m.to, m.login = connectTo(t, moved[process.Addr]), moved[process.Secured[rig.SASLPlaintext]]
	m.start("klamm", "klamm serve")
	m.run("klamm topic list --connect-timeout 1m -b " + m.to.bootstrap())
	m.save("shop.password", "tea")
	m.follow("klamm profile add")
	m.follow("klamm user list")
	return m
}

// fill gives the old cluster a topic whose offsets have gaps, a group that is behind, ACLs and a quota.
func (m *move) fill() {
	m.from.createTopic("orders", 3, map[string]*string{"retention.ms": new("123456789")})
	m.from.write("orders", numbers(0, 298))
	producer := m.from.newClient(kgo.TransactionalID("till"))
	defer producer.Close()
	for value, outcome := range map[string]kgo.TransactionEndTry{"committed": kgo.TryCommit, "aborted": kgo.TryAbort} {
		must(m.t, producer.BeginTransaction())
		must(m.t, producer.ProduceSync(m.t.Context(), &kgo.Record{Topic: "orders", Value: []byte(value)}).FirstErr())
		must(m.t, producer.EndTransaction(m.t.Context(), outcome))
	}
	must(m.t, same("aborted records", m.from.countAborted("orders"), 1))
	m.commit(offsets{0: 50, 1: 60, 2: 70})
	m.run(`export KLAMM_BROKERS=` + m.from.bootstrap() + `
		klamm topic trim orders --before 10 --partition 0 --yes
		klamm config set --cluster message.max.bytes=2000000
		klamm acl allow shop --producer --topic receipts
		klamm acl allow billing --consumer --topic orders --group billing
		klamm quota set --user shop --produce 10MB
		klamm topic create receipts`)
}

func (m *move) commit(at offsets) {
	m.t.Helper()
	eventually(m.t, func(ctx context.Context) error { return m.from.admin.CommitAllOffsets(ctx, "billing", at.in("orders")) })
}

// mirror follows the page's way with MirrorMaker, while the old cluster gets further records.
func (m *move) mirror(further []string) {
	t := m.t
	classpath := install(t, "mirror")
	argv := java(t, classpath, "org.apache.kafka.connect.mirror.MirrorMaker")
	m.save("connect-mirror-maker.sh", fmt.Sprintf("#!/bin/sh\nexec '%s' \"$@\"\n", strings.Join(argv, "' '")))
	m.save("mirror.properties", m.block("clusters="))
	topics := "klamm topic list --profile old --json | grep -o '\"name\":\"[^\"]*\"'"
	before := m.run(topics)

	m.follow("klamm backup layout")
	mirrorMaker := m.start("mirror", "connect-mirror-maker.sh")
	m.to.awaitCommitted("orders", len(m.from.readCommitted("orders")))
	m.from.write("orders", further)
	m.commit(m.from.highWatermarks("orders"))
	m.to.awaitCommitted("orders", len(m.from.readCommitted("orders")))
	m.to.awaitGroup("billing", "orders", m.to.highWatermarks("orders"))
	m.follow("for side in")
	mirrorMaker.end(os.Interrupt)
	m.follow("klamm topic delete mm2")

	must(t, same("the topics of the old cluster", m.run(topics), before))
	must(t, same("the topics of the new cluster", m.run(strings.Replace(topics, "old", "new", 1)), before))
	m.checkAccess()
}

// checkAccess requires the new cluster to have the settings, and its user to have just the old rights.
func (m *move) checkAccess() {
	m.t.Helper()
	shop := " -U shop --sasl-password-file shop.password -b " + m.login
	must(m.t, same("what the new cluster says", m.run(`
		klamm config get retention.ms --topic orders --profile new
		klamm config get message.max.bytes --profile new
		echo paid | klamm produce receipts`+shop+` >&2
		klamm consume receipts --exit`+shop+` || echo status $?`), "123456789\n2000000\nstatus 4\n"))
}

// block returns the page's block of code that begins so, with the clusters' addresses in it.
func (m *move) block(prefix string) string {
	m.t.Helper()
	for _, block := range fencedBlock.FindAllStringSubmatch(m.page, -1) {
		if strings.HasPrefix(block[1], prefix) {
			return strings.NewReplacer("kafka1:9092", m.from.bootstrap(), "klamm1:9092", m.to.bootstrap()).Replace(block[1])
		}
	}
	m.t.Fatalf("the page has no block that begins with %q", prefix)
	return ""
}

// follow runs a block, and returns all that it prints.
func (m *move) follow(prefix string) string {
	m.t.Helper()
	out := m.run("exec 2>&1\n" + m.block(prefix))
	m.t.Log(out)
	return out
}

// start follows a block whose one command runs until it is stopped.
func (m *move) start(name, prefix string) *program {
	m.t.Helper()
	return startProgram(m.t, name, "sh", "-c", `cd "$0" && exec `+m.block(prefix), m.dir)
}

// run returns what a script prints, and fails the test if any command of it fails.
func (m *move) run(script string) string {
	m.t.Helper()
	out, err := m.try(script)
	must(m.t, err)
	return out
}

func (m *move) try(script string) (string, error) {
	cmd := exec.CommandContext(m.t.Context(), "sh", "-ec", script)
	cmd.Dir = m.dir
	return rig.Output(cmd)
}

func (m *move) save(name, text string) {
	m.t.Helper()
	must(m.t, os.WriteFile(filepath.Join(m.dir, name), []byte(text), 0o700))
}
