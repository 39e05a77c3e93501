package interop

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/interop/clients"
)

// tool runs one of Kafka's tools with the given arguments.
type tool func(args ...string) (string, error)

func (b *broker) tools(t *testing.T) clients.Tools {
	t.Helper()
	tools, err := clients.NewTools(t.Context(), b.Addr)
	must(t, err)
	return tools
}

func bind(t *testing.T, tools clients.Tools, class string) tool {
	return func(args ...string) (string, error) { return tools.Run(bounded(t), class, args...) }
}

// tempFile returns the path of a new file with the given text.
func tempFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// placeTopic creates a topic of one partition on the given brokers, the first of which leads it.
func (b *broker) placeTopic(t *testing.T, name string, minInSync int, replicas ...int32) *topic {
	t.Helper()
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Topics = []kmsg.CreateTopicsRequestTopic{{
		Topic: name, NumPartitions: -1, ReplicationFactor: -1,
		ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: replicas}},
		Configs:           []kmsg.CreateTopicsRequestTopicConfig{{Name: "min.insync.replicas", Value: new(fmt.Sprint(minInSync))}},
	}}
	resp, err := req.RequestWith(bounded(t), b.client)
	must(t, err)
	must(t, kerr.ErrorForCode(resp.Topics[0].ErrorCode))
	eventually(t, func() error { return b.hasPartitions(t, name, 1) })
	return &topic{name, make([][]clients.Record, 1)}
}

// awaitState waits until each running broker gives a topic's one partition this leader and these in-sync replicas.
func (b *broker) awaitState(t *testing.T, tp *topic, leader int32, inSync ...int32) {
	t.Helper()
	for _, n := range b.cluster.Brokers {
		select {
		case <-n.Done():
			continue
		default:
		}
		eventually(t, func() error {
			partitions, err := describeTopic(bounded(t), n.Addr, tp.name)
			if err != nil || len(partitions) != 1 {
				return errors.Join(err, equal("partitions of "+tp.name, len(partitions), 1))
			}
			return errors.Join(equal("leader of "+tp.name, partitions[0].Leader, leader),
				equal("in sync for "+tp.name, fmt.Sprint(slices.Sorted(slices.Values(partitions[0].ISR))), fmt.Sprint(inSync)))
		})
	}
}

// mustHold fails unless a topic of one partition has just the records that it should.
func (b *broker) mustHold(t *testing.T, tp *topic) {
	t.Helper()
	b.connect(t) // The leader may have changed.
	stored := b.read(t, tp.name)
	must(t, equal("records stored", len(stored), len(tp.log[0])))
	for i, r := range stored {
		mustBeSame(t, clients.FromFranz(r), tp.log[0][i])
	}
}

// manualLeaders leaves it to the test to move leaders back.
var manualLeaders = rig.Options{Settings: map[string]string{"auto.leader.rebalance.enable": "false"}}

func TestClusterIsOperatedWithKafkaTools(t *testing.T) {
	t.Parallel()
	b := startCluster(t, rig.ClusterOptions{Options: manualLeaders})
	for name, scenario := range map[string]func(*testing.T, *broker){
		"reassign-partitions": reassignsPartitions,
		"leader-election":     electsThePreferredLeader,
		"fetch-from-follower": fetchesFromAFollower,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			own := *b
			own.connect(t)
			scenario(t, &own)
		})
	}
}

func reassignsPartitions(t *testing.T, b *broker) {
	reassign, tp := bind(t, b.tools(t), "reassign.ReassignPartitionsCommand"), b.placeTopic(t, "moved", 2, 1, 2)
	for range 16 { // Enough fetches for a throttle to hold back the last.
		r := tp.expect(0, clients.Record{Value: new(strings.Repeat(rand.Text(), 30_000))})
		must(t, b.client.ProduceSync(bounded(t), clients.ToFranz(tp.name, r)).FirstErr())
	}
	output, err := reassign("--generate", "--broker-list", "2,3",
		"--topics-to-move-json-file", tempFile(t, `{"version": 1, "topics": [{"topic": "moved"}]}`))
	prints(t, `"replicas":\[1,2\].*\s+Proposed .*\s+.*"replicas":\[(2,3|3,2)\]`)(output, err)
	plan := tempFile(t, `{"version": 1, "partitions": [{"topic": "moved", "partition": 0, "replicas": [3, 2]}]}`)
	follow := func(args ...string) (string, error) {
		return reassign(append(args, "--reassignment-json-file", plan)...)
	}

	prints(t, "throttle limit was set to 1000 B/s", "Successfully started")(follow("--execute", "--throttle", "1000"))
	prints(t, `moved-0: replicas: 3,2,1\. adding: 3\. removing: 1\.`)(reassign("--list"))
	prints(t, "moved-0 is still in progress")(follow("--verify"))
	prints(t, "Successfully cancelled partition reassignment for: moved-0")(follow("--cancel", "--preserve-throttles"))
	b.awaitState(t, tp, 1, 1, 2)
	prints(t, "No partition reassignments found")(reassign("--list"))

	prints(t, "Successfully started")(follow("--execute", "--throttle", "100000000"))
	b.awaitState(t, tp, 3, 2, 3)
	prints(t, "moved-0 is completed", "Clearing broker-level throttles", "Clearing topic-level throttles")(follow("--verify"))
	eventually(t, func() error { return b.hasConfig(t, tp.name, "follower.replication.throttled.replicas", "") })
	b.mustHold(t, tp)
}

func electsThePreferredLeader(t *testing.T, b *broker) {
	elect, tp := bind(t, b.tools(t), "LeaderElectionCommand"), b.placeTopic(t, "elected", 2, 1, 2, 3)
	b.write(t, tp, 10)
	moves, err := b.admin.AlterPartitionAssignments(bounded(t), kadm.AlterPartitionAssignmentsReq{tp.name: {0: {2, 3, 1}}})
	must(t, errors.Join(err, moves.Error()))
	b.awaitState(t, tp, 1, 1, 2, 3)

	args := []string{"--election-type", "preferred", "--topic", tp.name, "--partition", "0"}
	prints(t, `Successfully completed leader election \(PREFERRED\) for partitions elected-0`)(elect(args...))
	b.awaitState(t, tp, 2, 1, 2, 3)
	prints(t, "Valid replica already elected for partitions elected-0")(elect(args...))
	b.mustHold(t, tp)
}

func fetchesFromAFollower(t *testing.T, b *broker) {
	follower, tp := b.cluster.Brokers[2], b.placeTopic(t, "nearby", 2, 1, 2, 3)
	b.write(t, tp, 10)
	rack := "client.rack=" + follower.Rack

	output, err := clients.Kcat{Addr: b.Addr}.Run(bounded(t), "", "-C", "-t", tp.name, "-c", "10", "-J", "-X", rack)
	must(t, errors.Join(err, equal("records from the follower in "+output, strings.Count(output, fmt.Sprintf(`"broker":%d,`, follower.ID)), 10)))

	prints(t, fmt.Sprintf(`preferred-read-replica:.*topic=nearby.* : %d$`, follower.ID), `records-consumed-total:.*nearby.* : 10\.0`)(
		bind(t, b.tools(t), "ConsumerPerformance")("--topic", tp.name, "--num-records", "10", "--timeout", "100000", "--print-metrics", "--command-property", rack))
}

func TestClusterOutageIsHandledWithKafkaTools(t *testing.T) {
	t.Parallel()
	b := startCluster(t, rig.ClusterOptions{Options: manualLeaders, Controllers: 1})
	tools, second, third := b.tools(t), b.cluster.Brokers[1], b.cluster.Brokers[2]
	atMin, underMin := b.placeTopic(t, "at-min", 2, 1, 2, 3), b.placeTopic(t, "under-min", 2, 1, 3)
	whole, stale := b.placeTopic(t, "whole", 1, 1, 2), b.placeTopic(t, "stale", 1, 3, 2)

	// The second broker misses the last records of a topic, and the third, which has them, never returns.
	b.write(t, stale, 5)
	must(t, second.Stop())
	b.awaitState(t, stale, 3, 3)
	b.write(t, stale, 5)
	stale.log[0] = stale.log[0][:5]
	must(t, third.Stop())
	must(t, second.Restart(t.Context()))
	b.awaitState(t, atMin, 1, 1, 2)
	b.awaitState(t, underMin, 1, 1)
	b.awaitState(t, whole, 1, 1, 2)

	for listing, want := range map[string]string{
		"--under-replicated-partitions": "[at-min stale under-min]",
		"--under-min-isr-partitions":    "[stale under-min]",
		"--at-min-isr-partitions":       "[at-min]",
		"--unavailable-partitions":      "[stale]",
	} {
		output, err := tools.Run(bounded(t), "TopicCommand", "--describe", listing)
		var names []string
		for _, match := range regexp.MustCompile(`Topic: (\S+)`).FindAllStringSubmatch(output, -1) {
			names = append(names, match[1])
		}
		slices.Sort(names)
		must(t, errors.Join(err, equal(listing, fmt.Sprint(names), want)))
	}

	prints(t, `Successfully completed leader election \(UNCLEAN\) for partitions stale-0`)(
		tools.Run(bounded(t), "LeaderElectionCommand", "--election-type", "unclean", "--topic", stale.name, "--partition", "0"))
	b.awaitState(t, stale, 2, 2)
	b.mustHold(t, stale)

	cluster := bind(t, tools, "ClusterTool")
	prints(t, `^3 .* r3 fenced`)(cluster("list-endpoints", "--include-fenced-brokers"))
	prints(t, "Broker 3 is no longer registered")(cluster("unregister", "--id", "3"))
	eventually(t, func() error {
		output, err := cluster("list-endpoints", "--include-fenced-brokers")
		return errors.Join(err, equal("brokers in "+output, strings.Count(output, "fenced"), 2))
	})
}

func TestClusterQuorumIsChangedWithKafkaTools(t *testing.T) {
	t.Parallel()
	for name, opts := range layouts {
		t.Run(name, func(t *testing.T) {
			opts.DynamicQuorum = true
			b := startCluster(t, opts)
			leader, err := b.cluster.ActiveController(bounded(t))
			must(t, err)
			voters := b.cluster.Controllers
			moved := voters[(slices.Index(voters, leader)+1)%len(voters)]
			// A change goes one way and is read back the other, and the layouts swap the two.
			change, read := b.tools(t), b.tools(t).AtController(moved.ControllerAddr)
			if opts.Controllers > 0 {
				change, read = read, change
			}
			changesTheQuorum(t, moved, len(b.cluster.Nodes), bind(t, change, "MetadataQuorumCommand"), bind(t, read, "MetadataQuorumCommand"))
		})
	}
}

// changesTheQuorum removes one of three voters, and adds it again.
func changesTheQuorum(t *testing.T, moved *rig.Node, nodes int, change, read tool) {
	id := fmt.Sprint(moved.ID)
	output, err := change("describe", "--status")
	voter := `"id": ` + id + `, "directoryId": "([\w-]{22})", "endpoints": \["CONTROLLER://` + moved.ControllerAddr + `"\]`
	prints(t, `^ClusterId: [\w-]{22}$`, `^LeaderId: \d$`, `^HighWatermark: [1-9]`, `^CurrentVoters: .*`+voter)(output, err)
	directory := regexp.MustCompile(voter).FindStringSubmatch(output)[1]
	awaitRole := func(role string, followers int) {
		eventually(t, func() error {
			output, err := read("describe", "--replication")
			return errors.Join(err,
				equal(role+" "+id+" in "+output, regexp.MustCompile(`(?m)^`+id+`\s+`+directory+`\s.*`+role).MatchString(output), true),
				equal("leaders", strings.Count(output, "Leader"), 1), equal("followers", strings.Count(output, "Follower"), followers),
				equal("observers", strings.Count(output, "Observer"), nodes-1-followers))
		})
	}

	prints(t, "Removed KRaft controller "+id)(change("remove-controller", "--controller-id", id, "--controller-directory-id", directory))
	awaitRole("Observer", 1)
	prints(t, "Added controller "+id+" with directory id "+directory)(change("--command-config", moved.Properties(), "add-controller"))
	awaitRole("Follower", 2)
}
