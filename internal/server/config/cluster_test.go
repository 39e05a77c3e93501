package config

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestEachRoleLoadsAsKafkaUsersWriteIt(t *testing.T) {
	const common = ` controller.quorum.bootstrap.servers=localhost:9093 controller.listener.names=CONTROLLER num.network.threads=3
		listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL transaction.state.log.min.isr=1`
	for _, want := range []struct {
		settings           string
		broker, controller bool
		interBroker        string
	}{
		{`process.roles=broker,controller listeners=PLAINTEXT://:9092,CONTROLLER://:9093 inter.broker.listener.name=PLAINTEXT
			advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093`, true, true, "PLAINTEXT"},
		{"process.roles=controller listeners=CONTROLLER://:9093 advertised.listeners=CONTROLLER://localhost:9093", false, true, ""},
		{"process.roles=broker node.id=2 listeners=PLAINTEXT://localhost:9092 inter.broker.listener.name=plaintext", true, false, "PLAINTEXT"},
	} {
		c, notices := mustLoad(t, Sources{Set: pairs(want.settings + common)})
		if c.Broker != want.broker || c.Controller != want.controller || c.InterBrokerListener != want.interBroker ||
			!slices.Equal(c.Bootstrap, []string{"localhost:9093"}) || strings.Contains(logged(t, notices), "WARN") {
			t.Errorf("%s: got %+v and %v", want.settings, c, notices)
		}
	}
}

func TestAVoterAdvertisesTheAddressThatTheOthersList(t *testing.T) {
	c := with(t, `node.id=2 controller.quorum.voters=1@a:1,2@[2001:db8::2]:2,3@c:3 controller.quorum.bootstrap.servers=a:1
		listeners=C://:9093,PLAINTEXT://:9092 controller.listener.names=C`)
	want := Listener{Name: "C", Port: 9093, Controller: true, AdvertisedHost: "2001:db8::2", AdvertisedPort: 2}
	if c.Listeners[1] != want || c.Voters[2] != (Voter{3, "c:3"}) || c.Bootstrap != nil || c.InterBrokerListener != "PLAINTEXT" {
		t.Errorf("got %+v", c)
	}
}

func TestClusterSettingsThatStopTheStart(t *testing.T) {
	const both = " listeners=PLAINTEXT://:1,C://:2 controller.listener.names=C "
	for _, test := range [][2]string{
		{"process.roles=", "broker, controller, or both"},
		{"process.roles=worker", "broker, controller, or both"},
		{"process.roles=broker", "needs controllers"},
		{"process.roles=broker controller.quorum.voters=1@a:1", "lacks controller"},
		{"process.roles=broker cluster.join=localhost:1" + both, "has the controller listener C"},
		{"process.roles=controller", "none that controller.listener.names names"},
		{"process.roles=controller" + both, "serves no clients"},
		{"controller.quorum.voters=2@a:1", "does not list node.id, which is 1"},
		{"controller.quorum.voters=a:1", "ID@HOST:PORT"},
		{"controller.quorum.voters=1@a:0", "ID@HOST:PORT"},
		{"controller.quorum.voters=1@a:1,1@b:1", "its own id and address"},
		{"controller.quorum.voters=1@a:1,2@a:1", "its own id and address"},
		{"controller.quorum.bootstrap.servers=1@a:1", "HOST:PORT"},
		{"cluster.join=localhost", "HOST:PORT"},
		{"cluster.join=localhost:1 controller.quorum.voters=1@a:1", "one way of finding"},
		{"cluster.join=kafka.example:1", "not a loopback address"},
		{"cluster.join=kafka.example:1" + both, "not a loopback address"},
		{"inter.broker.listener.name=INSIDE", "must be one of listeners"},
		{"inter.broker.listener.name=C" + both, "not a controller's"},
		{"listener.security.protocol.map=C:SSL" + both, "SSL needs a key"},
		{"replica.selector.class=com.example.Mine", "Java plug-ins"},
		{"cordoned.log.dirs=/elsewhere", "but the data folder is"},
		{"broker.session.timeout.ms=3", "from 100"},
	} {
		_, _, err := Load(Sources{Set: pairs(test[0])})
		wantError(t, test[0], err, test[1])
	}
}

func TestANodeThatJoinsIsDescribedWithTheIDThatItTook(t *testing.T) {
	given := with(t, "cluster.join=kafka.example:2 listeners=PLAINTEXT://:1,C://:2 controller.listener.names=C inter.broker.listener.name=PLAINTEXT")
	c := given.WithNodeID(4)
	if given.NodeIDSet || given.NodeID != 1 || c.NodeID != 4 || *find(t, c.DescribeBroker(Dynamic{}), "node.id").Value != "4" {
		t.Errorf("got %+v from %+v", c, given)
	}
	if !with(t, "broker.id=1 cluster.join=[::1]:1,127.0.0.2:1").NodeIDSet {
		t.Error("broker.id does not count as a node id")
	}
}

func TestEveryClusterKeyOfKafkaIsHonouredOrExplained(t *testing.T) {
	table := slices.Concat(staticKeys(), dynamicKeys(new(Topic)))
	for name := range strings.FieldsSeq(`
		auto.leader.rebalance.enable broker.heartbeat.interval.ms broker.session.timeout.ms controlled.shutdown.enable
		controller.performance.always.log.threshold.ms controller.performance.sample.period.ms controller.quorum.append.linger.ms
		controller.quorum.auto.join.enable controller.quorum.election.backoff.max.ms controller.quorum.election.timeout.ms
		controller.quorum.fetch.max.bytes controller.quorum.fetch.snapshot.max.bytes controller.quorum.fetch.timeout.ms
		controller.quorum.request.timeout.ms controller.quorum.retry.backoff.ms controller.quota.window.num controller.socket.timeout.ms
		cordoned.log.dirs early.start.listeners follower.fetch.last.tiered.offset.enable follower.replication.throttled.rate
		initial.broker.registration.timeout.ms leader.imbalance.check.interval.seconds leader.replication.throttled.rate
		metadata.max.idle.interval.ms num.replica.fetchers replica.alter.log.dirs.io.max.bytes.per.second replica.fetch.backoff.ms
		replica.fetch.max.bytes replica.fetch.min.bytes replica.fetch.response.max.bytes replica.fetch.wait.max.ms
		replica.high.watermark.checkpoint.interval.ms replica.lag.time.max.ms replica.selector.class replica.socket.receive.buffer.bytes
		replica.socket.timeout.ms replication.quota.window.num sasl.mechanism.controller.protocol server.max.startup.time.ms
		unclean.leader.election.enable unclean.leader.election.interval.ms`) {
		if k, _ := findAlias(table, name); k == nil && findIgnored(name) == nil {
			t.Errorf("%s is unknown", name)
		}
	}
}

func TestReplicationFollowsTheLayersOfAnotherBroker(t *testing.T) {
	static := with(t, "min.insync.replicas=2 log.write.caching=true cordoned.log.dirs=./klamm-data/ num.partitions=3").ControllerDefaults()
	if len(static) != 3 {
		t.Errorf("the controller is told %v", static)
	}
	for i, test := range []struct{ got, want Replication }{
		{ReplicationOf(nil, Dynamic{}, pairs("retention.ms=1")), Replication{}},
		{ReplicationOf(static, Dynamic{}, nil), Replication{MinISR: 2, WriteCaching: true, Cordoned: true}},
		{
			ReplicationOf(static, Dynamic{Broker: pairs("cordoned.log.dirs="), Cluster: pairs("min.insync.replicas=3")},
				pairs("write.caching=false unclean.leader.election.enable=true")),
			Replication{MinISR: 3, Unclean: true},
		},
	} {
		if test.got != test.want {
			t.Errorf("case %d: got %+v, want %+v", i, test.got, test.want)
		}
	}
}

func TestThrottles(t *testing.T) {
	c := Default()
	set, err := c.AlterBroker(nil, nil, []Change{{"leader.replication.throttled.rate", opSet, new("1000")}})
	if leader, follower := c.Throttles(Dynamic{Broker: set}); err != nil || leader != 1000 || follower != math.MaxInt64 {
		t.Errorf("got %d, %d, %v", leader, follower, err)
	}
	topic := c.Topic(Dynamic{}, pairs("leader.replication.throttled.replicas=10:21,03:1 follower.replication.throttled.replicas=*"))
	if some := topic.LeaderThrottled; !some.Has(10, 21) || !some.Has(3, 1) || some.Has(0, 21) || some.Has(10, 2) {
		t.Errorf("%q has the wrong replicas", some)
	}
	if !topic.FollowerThrottled.Has(7, 7) || c.Topic(Dynamic{}, nil).LeaderThrottled.Has(0, 0) {
		t.Error("* must have every replica, and the default none")
	}
}

func TestOnlyANodeItselfCordonsItsFolderByName(t *testing.T) {
	c := with(t, "log.dirs=/data")
	for _, test := range []struct {
		dirs   string
		broker int32
		want   error
	}{
		{"*", 1, nil}, {"/data/", 1, nil}, {"/other", 1, kerr.InvalidRequest},
		{"*", 2, nil}, {"/data", 2, kerr.InvalidRequest}, {"*", -1, kerr.InvalidRequest},
	} {
		if err := c.checkFolders(test.broker, []Change{{cordonKey, opSet, &test.dirs}}); !errors.Is(err, test.want) {
			t.Errorf("%+v: got %v", test, err)
		}
	}
}

func FuzzClusterSettings(f *testing.F) {
	f.Add("1@a:1,2@[::1]:2", "", "0:1, 2:3")
	f.Add("", "localhost:9092", "*")
	f.Fuzz(func(t *testing.T, voters, join, throttled string) {
		_ = ValidateTopic(map[string]string{"leader.replication.throttled.replicas": throttled})
		c, _, err := Load(Sources{Set: map[string]string{"controller.quorum.voters": voters, "cluster.join": join}})
		if err == nil && len(c.Voters) > 0 && (len(c.Join) > 0 || !slices.ContainsFunc(c.Voters, func(v Voter) bool { return v.NodeID == c.NodeID })) {
			t.Fatalf("accepted %+v", c)
		}
	})
}
