package interop

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/interop/clients"
)

func TestKafkaToolsOperateTransactionsAndNewerProtocols(t *testing.T) {
	t.Parallel()
	b := startBrokerWith(t, briskGroups)
	tools, err := clients.NewTools(t.Context(), b.Addr)
	must(t, err)
	member := func(t *testing.T, protocol clients.Protocol, tp *topic) *member {
		m := join(t, clients.Franz{Addr: b.Addr}.Using(protocol), tp)
		awaitRecords(t, b.write(t, tp, 10), m)
		return m
	}

	type run func(class string, args ...string) (string, error)
	for name, scenario := range map[string]func(*testing.T, *topic, run){
		"features": func(t *testing.T, _ *topic, run run) {
			prints(t, "group.version .* FinalizedVersionLevel: 1", "share.version .* FinalizedVersionLevel: [12]",
				"transaction.version .* FinalizedVersionLevel: 2")(run("FeatureCommand", "describe"))
			prints(t, "transaction.version can be downgraded to 1")(
				run("FeatureCommand", "downgrade", "--feature", "transaction.version=1", "--dry-run"))
		},
		"transactions": func(t *testing.T, tp *topic, run run) {
			transactions := func(args ...string) (string, error) { return run("TransactionsCommand", args...) }
			b.begin(t, tp.name, "kept")(kgo.TryCommit)
			b.begin(t, tp.name, "hanging")
			prints(t, `^transactions-source \d \d+ Ongoing`)(transactions("list"))
			prints(t, "transactions-source .* Ongoing .*transactions-0")(transactions("describe", "--transactional-id", "transactions-source"))
			prints(t)(transactions("abort", "--topic", tp.name, "--partition", "0", "--start-offset", "2"))
			must(t, equal("committed records", len(b.values(t, tp.name, kgo.ReadCommitted(), 4)), 1))
			prints(t)(transactions("forceTerminateTransaction", "--transactionalId", "transactions-source"))
			states, err := b.admin.DescribeTransactions(bounded(t), "transactions-source")
			must(t, err)
			must(t, equal("state", states["transactions-source"].State, "Empty"))
		},
		"consumers": func(t *testing.T, tp *topic, run run) {
			groups := func(args ...string) (string, error) { return run("consumer.group.ConsumerGroupCommand", args...) }
			m := member(t, clients.Consumer, tp)
			prints(t, "^consumers Consumer consumer")(run("GroupsCommand", "--list"))
			prints(t, `/127.0.0.1 kgo 2 \d+ consumers:0,1 \d+ consumers:0,1`)(groups("--describe", "--group", tp.name, "--members", "--verbose"))
			m.leave()
			prints(t, "consumers 1 7")(groups("--reset-offsets", "--group", tp.name, "--topic", tp.name, "--shift-by", "-3", "--execute"))
		},
		"shares": func(t *testing.T, tp *topic, run run) {
			groups := func(args ...string) (string, error) {
				return run("consumer.group.ShareGroupCommand", append(args, "--group", tp.name)...)
			}
			b.setOnGroup(t, tp.name, "share.auto.offset.reset", "earliest")
			m := member(t, clients.Share, tp)
			prints(t, "/127.0.0.1 kgo 2 shares:0,1")(groups("--describe", "--members"))
			m.leave()
			prints(t, "shares 1 0")(groups("--reset-offsets", "--topic", tp.name, "--to-earliest", "--execute"))
			prints(t, "shares 1 0 10")(groups("--describe"))
			console := join(t, tools.Sharing(), tp)
			awaitRecords(t, tp.records(), console)
			console.leave()
			prints(t, "shares Successful")(groups("--delete-offsets", "--topic", tp.name))
			prints(t, "was successful")(groups("--delete"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(t, b.createTopic(t, name, 2), func(class string, args ...string) (string, error) { return tools.Run(bounded(t), class, args...) })
		})
	}
}
