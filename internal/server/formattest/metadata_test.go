package formattest

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/server/datadir"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/testcluster"
)

// longName is too long for a folder, which is then named after the topic's id.
var longName = strings.Repeat("long", 60)

func writeTopics(s *site) {
	for _, name := range []string{"grown", "deleted", longName} {
		s.createTopic(name)
		s.produce(name, batchOf(epochMs, "first"))
	}
	s.fact("cluster id", got(s.Admin().DescribeCluster(s.ctx))(s).ID)
	s.fact("topic id", client.TopicID(s.topicID("grown")))
}

func writeTopicsLast(s *site) {
	s.must(s.Admin().AddPartitions(s.ctx, "grown", 2))
	s.must(s.Admin().DeleteTopics(s.ctx, "deleted"))
}

func checkTopics(s *site) {
	s.fact("cluster id", got(s.Admin().DescribeCluster(s.ctx))(s).ID)
	grown := got(s.Admin().DescribeTopic(s.ctx, "grown"))(s)
	s.fact("topic id", grown.ID)
	s.want("the partitions and replicas", fmt.Sprint(3, len(s.nodes)), len(grown.Partitions), len(grown.Partitions[0].InSync))
	s.want("the topic with a long name", "[0:first]", s.fetch(longName, 0).records)
	s.createTopic("deleted")
	s.want("a topic of a deleted one's name", "[]", s.fetch("deleted", 0).records)
}

func writeConfigs(s *site) {
	s.createTopic("configured", "retention.ms", "-1")
	s.must(s.Admin().AlterBrokerConfigs(s.ctx, client.AllBrokers, client.SetConfig("log.retention.bytes", "1000000000")))
	s.must(s.Admin().AlterGroupConfigs(s.ctx, "configured", client.SetConfig("consumer.session.timeout.ms", "50000")))
}

func writeConfigsLast(s *site) {
	s.must(s.Admin().AlterTopicConfigs(s.ctx, "configured", client.SetConfig("max.message.bytes", "100")))
	s.must(s.Admin().AlterBrokerConfigs(s.ctx, 1, client.SetConfig("num.io.threads", "9")))
}

func checkConfigs(s *site) {
	var set []string
	for _, c := range slices.Concat(
		got(s.Admin().TopicConfigs(s.ctx, "configured"))(s)["configured"], got(s.Admin().BrokerConfigs(s.ctx, 1))(s),
		got(s.Admin().GroupConfigs(s.ctx, "configured"))(s)["configured"],
	) {
		if c.Source != client.SourceDefault && c.Source != client.SourceStatic {
			set = append(set, fmt.Sprint(c.Source, ":", c.Name, "=", c.Value))
		}
	}
	s.want("the settings", "[broker:num.io.threads=9 cluster:log.retention.bytes=1000000000 cluster:retention.bytes=1000000000 "+
		"group:consumer.session.timeout.ms=50000 topic:max.message.bytes=100 topic:retention.ms=-1]", slices.Sorted(slices.Values(set)))
	_, err := try[*kmsg.ProduceResponse](s, leaderOf("configured"), produceRequest("configured", batchOf(epochMs, longName)))
	s.want("a large batch is refused", "true", errors.Is(err, kerr.MessageTooLarge))
}

func writeFeatures(s *site) {
	s.must(s.Admin().UpdateFeatures(s.ctx, client.FeatureUpdate{Name: metadata.TransactionVersion, Level: 1, Downgrade: true}))
}

func checkFeatures(s *site) {
	levels := map[string]int16{}
	for _, feature := range got(s.Admin().Features(s.ctx))(s) {
		levels[feature.Name] = feature.Level
	}
	s.want("the features", "1 2 1", levels[metadata.GroupVersion], levels[metadata.ShareVersion], levels[metadata.TransactionVersion])
}

var removedACL = client.Deny("User:reader", client.TopicResource("grown"), client.OpAll)

func writeRights(s *site) {
	s.must(s.Admin().SetUser(s.ctx, "reader", "password",
		client.Credential{Mechanism: client.MechanismSCRAMSHA256, Iterations: 4096}, client.Credential{Mechanism: client.MechanismSCRAMSHA512, Iterations: 4097}))
	s.must(s.Admin().SetUser(s.ctx, "removed", "password"))
	s.must(s.Admin().CreateACLs(s.ctx, slices.Concat(removedACL,
		client.Allow("User:reader", client.TopicResource("gr").Prefixed(), client.OpRead), client.Deny("User:*", client.GroupResource("denied"), client.OpRead))...))
	s.must(s.Admin().AlterQuotas(s.ctx, client.QuotaEntity{User: "reader", ClientID: client.QuotaDefault},
		client.SetQuota(client.QuotaProduceRate, 1e4), client.SetQuota(client.QuotaFetchRate, 2e4),
		client.SetQuota(client.QuotaRequestPercent, 30.5), client.SetQuota(client.QuotaMutationRate, 40)))
	s.fact("an unknown user's salt", s.saltOf("unknown"))
}

func writeRightsLast(s *site) {
	s.must(s.Admin().DeleteUser(s.ctx, "removed"))
	got(s.Admin().DeleteACLs(s.ctx, removedACL[0].Filter()))(s)
	s.must(s.Admin().AlterQuotas(s.ctx, client.QuotaEntity{IP: "192.0.2.1"}, client.SetQuota(client.QuotaConnectionRate, 50)))
}

// saltOf returns what follows the nonce in a node's first SCRAM message.
func (s *site) saltOf(user string) string {
	s.t.Helper()
	req := &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("n,,n=" + user + ",r=nonce")}
	_, salt, ok := strings.Cut(string(nodetest.Ask[*kmsg.SASLAuthenticateResponse](s.dial(1, "SCRAM-SHA-256"), req).SASLAuthBytes), ",")
	s.want("a salt is offered", "true", ok)
	return salt
}

func checkRights(s *site) {
	sorted := func(list []string) []string { return slices.Sorted(slices.Values(list)) }
	var acls, quotas []string
	for _, a := range got(s.Admin().ListACLs(s.ctx, client.ACLFilter{}))(s) {
		acls = append(acls, fmt.Sprintf("%s %s %s %s %s %s %t;", a.Permission, a.Principal, a.Host, a.Operation, a.Resource.Type, a.Resource.Name, a.Resource.Prefix))
	}
	s.want("the ACLs", "[Allow User:reader * Read Topic gr true; Deny User:* * Read Group denied false;]", sorted(acls))
	for _, filter := range []client.QuotaEntity{{User: "reader"}, {IP: "192.0.2.1"}} {
		for _, q := range got(s.Admin().DescribeQuotas(s.ctx, filter))(s) {
			quotas = append(quotas, fmt.Sprint(q.Entity.ClientID, q.Limits))
		}
	}
	s.want("the quotas", "[<default>map[consumer_byte_rate:20000 controller_mutation_rate:40 producer_byte_rate:10000 request_percentage:30.5] "+
		"map[connection_creation_rate:50]]", quotas)
	s.want("the users", "[{reader [{SCRAM-SHA-256 4096} {SCRAM-SHA-512 4097}]}]", got(s.Admin().ListUsers(s.ctx))(s))
	s.fact("an unknown user's salt", s.saltOf("unknown"))

	for _, login := range []client.SASL{client.SCRAMSHA256("reader", "password"), client.SCRAMSHA512("reader", "password")} {
		reader := got(client.NewAdmin(client.AdminConfig{Brokers: s.Addrs(), Connection: client.Connection{Dial: s.Dial, SASL: login}}))(s)
		topics, err := reader.ListTopics(s.ctx)
		reader.Close()
		s.want("the user sees one topic", "true <nil>", len(topics) == 1 && topics[0].Name == "grown", err)
	}
}

// writeMembers has the third node set its metadata aside, and a fourth come and go.
func writeMembers(s *site) {
	s.Stop(3)
	s.must(s.FlipBit(3, testcluster.RaftLog))
	s.Restart(3)
	s.WaitHealthy()
	retired := s.AddNode()
	s.WaitHealthy()
	s.Discard(retired)
	s.Await("the broker to be removed", func() error { return s.Admin().UnregisterBroker(s.ctx, retired) })
	s.createTopic("shrunk")
	s.createTopic("moving")
}

// absent is a broker that is registered, and whose folder is not kept.
const absent = 5

// writeMembersLast leaves a partition with no leader, one that is being moved, and a commit that lacks its markers, all
// for want of a broker.
func writeMembersLast(s *site) {
	s.AddNode()
	s.WaitHealthy()
	s.CreateTopics(client.TopicSpec{Name: "stranded", Replicas: [][]int32{{absent}}})
	prepared := s.begin("prepared", "stranded")
	s.Stop(absent)
	s.Discard(absent)
	prepared.end(true)
	time.Sleep(time.Second)
	s.must(s.Admin().Reassign(s.ctx, map[client.TopicPartition][]int32{first("shrunk"): {2, 1}, first("moving"): {1, 2, absent}}))
}

// markSuspect does to the third node what it does itself before it gives up records.
func markSuspect(s *site) {
	dir := got(datadir.OpenExisting(s.Disk(3), testcluster.DataDir))(s)
	s.must(errors.Join(dir.MarkSuspect(), dir.Close()))
}

func checkMembers(s *site) {
	var brokers []string
	for _, b := range got(s.Admin().ListBrokers(s.ctx))(s) {
		brokers = append(brokers, fmt.Sprint(b.ID, b.Rack, ":", b.Fenced))
	}
	s.want("the brokers, their racks and whether they are fenced", "[1a:false 2b:false 3c:false 5b:true]", brokers)
	quorum := got(s.Admin().DescribeQuorum(s.ctx))(s)
	s.want("the voters and the observers", "3 1", len(quorum.Voters), len(quorum.Observers))
	s.want("the replicas that an operator chose", "[2 1]", got(s.Admin().DescribeTopic(s.ctx, "shrunk"))(s).Partitions[0].Replicas)
	move := got(s.Admin().ListReassignments(s.ctx))(s)[first("moving")]
	s.want("the move", "[5] [3]", move.Adding, move.Removing)
	var vacancies []string
	for _, v := range got(s.Admin().Leaderless(s.ctx))(s) {
		vacancies = append(vacancies, fmt.Sprint(v.Topic, v.Awaited))
	}
	s.want("the partitions with no leader", "[stranded[5]]", vacancies)
	s.want("the commit that lacks its markers", "PrepareCommit", s.transaction("prepared").State)
	_, err := s.Disk(3).Stat(filepath.Join(testcluster.DataDir, "klamm.suspect"))
	s.want("the suspect node has told the controller", "true", err != nil)
}
