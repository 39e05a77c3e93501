package interop

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/interop/clients"
)

// prints returns a check that a command succeeded and printed every pattern.
// A space in a pattern matches any white space.
func prints(t *testing.T, patterns ...string) func(string, error) {
	t.Helper()
	return func(output string, err error) {
		t.Helper()
		must(t, err)
		for _, pattern := range patterns {
			if !regexp.MustCompile("(?m)" + strings.ReplaceAll(pattern, " ", `\s+`)).MatchString(output) {
				t.Fatalf("the output does not match %q:\n%.4000s", pattern, output)
			}
		}
	}
}

func TestKafkaToolsInspectAndOperateTheBroker(t *testing.T) {
	b := startBroker(t)
	tools, err := clients.NewTools(t.Context(), b.Addr)
	must(t, err)
	cluster, err := b.admin.BrokerMetadata(bounded(t))
	must(t, err)
	node := fmt.Sprint(cluster.Brokers[0].NodeID) // The lowest id, which is the one at b.Addr.

	// Each scenario has a topic of its name, with ten records in each of two partitions.
	type run func(class string, args ...string) (string, error)
	for name, scenario := range map[string]func(*testing.T, *topic, run){
		"broker-api-versions": func(t *testing.T, _ *topic, run run) {
			prints(t, b.Addr+` \(id: `+node, `Produce\(0\): 0 to 13`, `Fetch\(1\): \d to 18`)(run("BrokerApiVersionsCommand"))
		},
		"cluster": func(t *testing.T, _ *topic, run run) {
			prints(t, "Cluster ID: "+cluster.Cluster)(run("ClusterTool", "cluster-id"))
			prints(t, node+" "+strings.Replace(b.Addr, ":", " ", 1)+" .*unfenced")(run("ClusterTool", "list-endpoints"))
		},
		"topics": func(t *testing.T, tp *topic, run run) {
			prints(t, "^topics$")(run("TopicCommand", "--list"))
			all := fmt.Sprintf(`(\d,?){%d}`, len(cluster.Brokers))
			prints(t, `Partition: 1 Leader: \d Replicas: `+all+" Isr: "+all+" ")(
				run("TopicCommand", "--describe", "--topic", tp.name))
		},
		"configs": func(t *testing.T, _ *topic, run run) {
			prints(t, "Completed")(run("ConfigCommand", "--alter", "--broker", node, "--add-config", "log.retention.ms=86400000"))
			eventually(t, func() error {
				return checkConfig(bounded(t), b.Addr, kmsg.ConfigResourceTypeTopic, "configs", "retention.ms", "86400000")
			})
			prints(t, "DYNAMIC_BROKER_CONFIG:log.retention.ms=86400000", "num.partitions=1 ")(
				run("ConfigCommand", "--describe", "--all", "--broker", node))
			prints(t, "configs for topic configs")(run("ConfigCommand", "--describe", "--entity-type", "topics"))
		},
		"delete-records": func(t *testing.T, tp *topic, run run) {
			file := filepath.Join(t.TempDir(), "offsets.json")
			plan := `{"version": 1, "partitions": [{"topic": "delete-records", "partition": 1, "offset": 4}]}`
			must(t, os.WriteFile(file, []byte(plan), 0o600))
			prints(t, "delete-records-1 low_watermark: 4")(run("DeleteRecordsCommand", "--offset-json-file", file))
			prints(t, ":0:0$", ":1:4$")(run("GetOffsetShell", "--topic", tp.name, "--time", "earliest"))
		},
		"get-offsets": func(t *testing.T, tp *topic, run run) {
			prints(t, ":0:10$", ":1:10$")(run("GetOffsetShell", "--topic", tp.name))
			prints(t, ":0:0$", ":1:0$")(run("GetOffsetShell", "--topic", tp.name, "--time", "1000"))
			prints(t, `:0:\d$`)(run("GetOffsetShell", "--topic", tp.name, "--time", "max-timestamp"))
		},
		"log-dirs": func(t *testing.T, tp *topic, run run) {
			prints(t, regexp.QuoteMeta(b.DataDir), `"partition":"log-dirs-1","size":[1-9]`)(
				run("LogDirsCommand", "--describe", "--topic-list", tp.name))
		},
		"producers": func(t *testing.T, tp *topic, run run) {
			prints(t, "LastSequence", `^\d+ 0 -1 9 `)(
				run("TransactionsCommand", "describe-producers", "--topic", tp.name, "--partition", "0"))
		},
		"consumer-groups": func(t *testing.T, tp *topic, run run) {
			groups := func(args ...string) (string, error) {
				return run("consumer.group.ConsumerGroupCommand", args...)
			}
			m := join(t, tools, tp)
			awaitRecords(t, tp.records(), m)
			prints(t, "consumer-groups Stable")(groups("--list", "--state"))
			prints(t, `/127.0.0.1 console-consumer 2`)(groups("--describe", "--group", tp.name, "--members"))
			m.leave()

			prints(t, "consumer-groups 1 7")(
				groups("--reset-offsets", "--group", tp.name, "--topic", tp.name, "--shift-by", "-3", "--execute"))
			prints(t, "consumer-groups 1 7 10 3 ")(groups("--describe", "--group", tp.name))
			prints(t, "consumer-groups:?1? .*Successful")(groups("--delete-offsets", "--group", tp.name, "--topic", tp.name+":1"))
			prints(t, "was successful")(groups("--delete", "--group", tp.name))
			left, err := b.admin.ListGroups(bounded(t))
			must(t, errors.Join(err, equal("groups left", len(left), 0)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tp := b.createTopic(t, name, 2)
			b.write(t, tp, 10)
			scenario(t, tp, func(class string, args ...string) (string, error) { return tools.Run(bounded(t), class, args...) })
		})
	}
}

func TestKafkaToolsReadAStoppedBrokersSegment(t *testing.T) {
	b := startBroker(t)
	tools, err := clients.NewTools(t.Context(), b.Addr)
	must(t, err)
	tp := b.createTopic(t, "dumped", 1)
	var want []string
	for i, codec := range []string{"none", "gzip", "snappy", "lz4", "zstd"} {
		must(t, clients.Kcat{Addr: b.Addr}.Produce(bounded(t), tp.name, codec, sample(codec)[4:5]))
		want = append(want, fmt.Sprintf(`^baseOffset: %d .* compresscodec: %s .* isvalid: true\n`+
			`\| offset: %[1]d .* headerKeys: \[trace,codec\] key: 0 %[2]s .* payload: value %[2]s`, i, codec))
	}
	must(t, b.Stop())

	segment := filepath.Join(b.DataDir, "dumped-0", "00000000000000000000.log")
	output, err := tools.DumpLog(bounded(t), "--print-data-log", "--files", segment)
	prints(t, want...)(output, err)
	must(t, equal("complaints about invalid bytes", strings.Count(output, "invalid bytes"), 0))
}

func TestKcatCreatesATopicByProducingAndQueriesIt(t *testing.T) {
	b := startBroker(t)
	kcat := func(input string, args ...string) (string, error) {
		return clients.Kcat{Addr: b.Addr}.Run(bounded(t), input, args...)
	}
	prints(t)(kcat("one\ntwo\nthree\n", "-P", "-t", "lines"))
	prints(t, "at "+b.Addr, `\(controller\)`, `topic "lines" with 1 partitions`)(kcat("", "-L"))
	prints(t, `lines \[0\] offset 3`)(kcat("", "-Q", "-t", "lines:0:-1"))
	prints(t, `\Atwo\nthree\n\z`)(kcat("", "-C", "-t", "lines", "-o", "-2", "-e"))
}
