package client_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/brokertest"
	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/clienttest"
	"github.com/klamm-io/klamm/internal/server/nodetest"
)

func wantWords(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("got error %v, want one that says %q", err, words)
	}
}

func TestACLsAreCreatedListedAndDeletedByFilter(t *testing.T) {
	securedTest(t, nil, func(t *testing.T, w *securedWorld) {
		ctx := t.Context()
		group := client.ACL{Principal: "User:bob", Host: "10.0.0.7", Permission: client.Allowed, Operation: client.OpAll, Resource: client.GroupResource("g")}
		all := slices.Concat([]client.ACL{group},
			client.Allow("User:*", client.TopicResource("*"), client.OpDescribe),
			client.Allow(alice, client.TopicResource("orders.").Prefixed(), client.OpRead, client.OpWrite),
			client.Deny(alice, client.TopicResource("orders.secret"), client.OpRead))
		w.grant(all, all)
		for filter, want := range map[client.ACLFilter][]client.ACL{
			{}:                                all,
			{Principal: alice}:                all[2:],
			{Host: "10.0.0.7"}:                all[:1],
			{Permission: client.Denied}:       all[4:],
			{Operation: "write"}:              all[3:4],
			{Pattern: client.PatternPrefixed}: all[2:4],
			{ResourceName: "orders.new"}:      nil,
			all[2].Filter():                   all[2:3],
			{ResourceType: client.ResourceTopic, ResourceName: "orders.new", Pattern: client.PatternMatch}: all[1:4],
		} {
			got, err := w.admin.ListACLs(ctx, filter)
			adminOK(t, err)
			adminEqual(t, got, want)
		}

		deleted, err := w.admin.DeleteACLs(ctx, client.ACLFilter{Principal: alice}, client.ACLFilter{Permission: client.Denied})
		adminOK(t, err)
		adminEqual(t, deleted, all[2:])
		_, err = w.admin.DeleteACLs(ctx, client.ACLFilter{})
		wantWords(t, err, "would delete every ACL")
		_, err = w.admin.ListACLs(ctx, client.ACLFilter{Operation: "Peek"})
		wantWords(t, err, `the operation "Peek" is none of [All Read`)
		wantWords(t, w.admin.CreateACLs(ctx, client.ACL{Principal: alice}), "it needs a principal, a permission")

		bad := client.Allow("alice", client.TopicResource("in"), client.OpRead)
		partial, ok := errors.AsType[*client.PartialError[string]](w.admin.CreateACLs(ctx, slices.Concat(bad, mayRead)...))
		if !ok || len(partial.Failed) != 1 || partial.Failed[bad[0].String()] == nil {
			t.Fatalf("got %v, want a failure of just %v", partial, bad)
		}
		adminFails(t, w.adminOfLogin().CreateACLs(ctx, mayWrite...), client.ErrClusterAuthorization)
	})
}

func TestACLCallsSayWhenThereIsNoAuthorizer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		admin := adminOn(t, []string{nodetest.Addr}, nodetest.Start(t, nil).Net)
		adminFails(t, admin.CreateACLs(t.Context(), mayRead...), client.ErrACLsDisabled)
		_, err := admin.ListACLs(t.Context(), client.ACLFilter{})
		adminFails(t, err, client.ErrACLsDisabled)
	})
}

func TestDescriptionsHaveTheCallersOperations(t *testing.T) {
	securedTest(t, nil, func(t *testing.T, w *securedWorld) {
		w.grant(mayRead, mayJoin, client.Allow(alice, client.ClusterResource(), client.OpAlter))
		adminOK(t, w.try(startConsuming("g", client.ProtocolConsumer)(w)))
		admin := w.adminOfLogin()
		topic, topicErr := admin.DescribeTopic(t.Context(), "in")
		group, groupErr := admin.DescribeGroup(t.Context(), "g")
		cluster, clusterErr := admin.DescribeCluster(t.Context())
		adminOK(t, errors.Join(topicErr, groupErr, clusterErr))
		adminEqual(t, [][]client.Operation{topic.Operations, group.Operations, cluster.Operations}, [][]client.Operation{
			{client.OpRead, client.OpDescribe}, {client.OpRead, client.OpDescribe}, {client.OpAlter, client.OpDescribe},
		})
	})
}

func TestQuotasAreSetDescribedAndRemoved(t *testing.T) {
	securedTest(t, nil, func(t *testing.T, w *securedWorld) {
		ctx, start := t.Context(), time.Now()
		all := []client.Quota{
			{Entity: client.QuotaEntity{User: client.QuotaDefault}, Limits: map[client.QuotaKey]float64{client.QuotaProduceRate: 1 << 20}},
			{Entity: client.QuotaEntity{User: "alice"}, Limits: map[client.QuotaKey]float64{client.QuotaFetchRate: 4096}},
			{Entity: client.QuotaEntity{User: "alice", ClientID: client.QuotaDefault}, Limits: map[client.QuotaKey]float64{client.QuotaFetchRate: 12}},
			{Entity: client.QuotaEntity{IP: "10.0.0.7"}, Limits: map[client.QuotaKey]float64{client.QuotaConnectionRate: 5}},
		}
		for _, q := range all {
			for key, limit := range q.Limits {
				adminOK(t, w.admin.AlterQuotas(ctx, q.Entity, client.SetQuota(key, limit)))
			}
		}
		want := func(filter client.QuotaEntity, want []client.Quota) {
			t.Helper()
			got, err := w.admin.DescribeQuotas(ctx, filter)
			adminOK(t, err)
			adminEqual(t, got, want)
		}
		want(client.QuotaEntity{}, all)
		want(all[0].Entity, all[:1])
		want(all[1].Entity, all[1:3])
		want(all[3].Entity, all[3:])
		adminOK(t, w.admin.AlterQuotas(ctx, all[1].Entity, client.RemoveQuota(client.QuotaFetchRate)))
		want(all[1].Entity, all[2:3])
		if took := time.Since(start); took > time.Second {
			t.Fatalf("took %v, as if a change had gone unseen", took)
		}
		wantWords(t, w.admin.AlterQuotas(ctx, all[2].Entity, client.SetQuota("speed", 1)), `"user=alice,client-id=<default>": INVALID_REQUEST`)
		wantWords(t, w.admin.AlterQuotas(ctx, client.QuotaEntity{}, client.SetQuota(client.QuotaFetchRate, 1)), "name a user")
	})
}

func TestAThrottledChangeIsRetriedWithinItsContext(t *testing.T) {
	securedTest(t, nil, func(t *testing.T, w *securedWorld) {
		w.grant(client.Allow(alice, client.TopicResource("*"), client.OpCreate, client.OpDescribe))
		adminOK(t, w.admin.AlterQuotas(t.Context(), client.QuotaEntity{User: "alice"}, client.SetQuota(client.QuotaMutationRate, 0.5)))
		admin, start := w.adminOfLogin(), time.Now()
		adminOK(t, admin.CreateTopics(t.Context(), client.TopicSpec{Name: "a", Partitions: 15}, client.TopicSpec{Name: "b", Partitions: 15}))
		if took := time.Since(start); took < 10*time.Second {
			t.Fatalf("took %v, so the quota did not hold it back", took)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		err := w.adminOfLogin().CreateTopics(ctx, client.TopicSpec{Name: "c"})
		if !errors.Is(err, client.ErrThrottled) || !errors.Is(err, client.ErrTimeout) {
			t.Fatalf("got error %v, want a timeout that names the quota", err)
		}
	})
}

func TestUsersAreSetListedAndDeleted(t *testing.T) {
	securedTest(t, nil, func(t *testing.T, w *securedWorld) {
		ctx := t.Context()
		logIn := func(login client.SASL) error {
			w.login = login
			_, err := w.adminOfLogin().ListTopics(ctx)
			return err
		}
		weak, strong := client.Credential{Mechanism: client.MechanismSCRAMSHA256, Iterations: 4096}, client.Credential{Mechanism: client.MechanismSCRAMSHA512, Iterations: 4096}
		adminOK(t, w.admin.SetUser(ctx, "bob", "pässword"))
		adminOK(t, w.admin.SetUser(ctx, "ann", "other", weak))
		users, err := w.admin.ListUsers(ctx)
		adminOK(t, err)
		adminEqual(t, users, []client.User{{Name: "ann", Credentials: []client.Credential{weak}}, {Name: "bob", Credentials: []client.Credential{weak, strong}}})
		adminOK(t, errors.Join(logIn(client.SCRAMSHA256("bob", "pässword")), logIn(client.SCRAMSHA512("bob", "pässword"))))

		adminOK(t, w.admin.DeleteUser(ctx, "bob", weak.Mechanism))
		wantDenial(t, logIn(client.SCRAMSHA256("bob", "pässword")), client.ErrAuthentication, "refused the SCRAM-SHA-256 login")
		adminOK(t, errors.Join(w.admin.DeleteUser(ctx, "bob"), w.admin.DeleteUser(ctx, "ann")))
		adminFails(t, w.admin.DeleteUser(ctx, "bob"), client.ErrUnknownUser)

		wantWords(t, w.admin.SetUser(ctx, "bob", ""), "may be empty")
		wantWords(t, w.admin.SetUser(ctx, "bob", "p", client.Credential{Mechanism: "PLAIN"}), "is none of")
		wantWords(t, w.admin.SetUser(ctx, "bob", "p", client.Credential{Mechanism: weak.Mechanism, Iterations: 1}), "from 4096 to 16384")
		wantWords(t, w.admin.SetUser(ctx, "bob", "p", weak, weak), "named twice")
		users, err = w.admin.ListUsers(ctx)
		adminOK(t, err)
		adminEqual(t, users, nil)
	})
}

func TestSecurityChangesSurviveALostReply(t *testing.T) {
	securedTest(t, nil, func(t *testing.T, w *securedWorld) {
		r := &adminRig{t: t, relay: clienttest.NewRelay(t, w.Net, nodetest.Addr)}
		admin := adminOn(t, []string{r.relay.Addr}, w.Net)
		r.loseNextReply(kmsg.CreateACLs, func() {})
		adminOK(t, admin.CreateACLs(t.Context(), mayRead...))
		adminOK(t, admin.SetUser(t.Context(), "bob", "secret", client.Credential{Mechanism: client.MechanismSCRAMSHA256}))
		r.loseNextReply(kmsg.AlterUserSCRAMCredentials, func() {})
		adminOK(t, admin.DeleteUser(t.Context(), "bob"))
	})
}

func TestASecurityChangeReturnsOnceEveryBrokerHasIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes := brokertest.Start(t, brokertest.Nodes(3), brokertest.Setting("cluster.secret", "a secret for three nodes"),
			brokertest.Setting("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"), brokertest.Setting("super.users", "User:ANONYMOUS"))
		admin, err := client.NewAdmin(client.AdminConfig{Brokers: nodes.Addrs(), Connection: client.Connection{Dial: nodes.Dial}, Logger: slog.New(slog.DiscardHandler)})
		adminOK(t, err)
		defer admin.Close()
		slow := nodes.Controller()%3 + 1
		nodes.Delay(nodes.Controller(), slow, 100*time.Millisecond)
		ask := func(req kmsg.Request) kmsg.Response {
			resp, err := admin.RequestBroker(t.Context(), slow, req)
			adminOK(t, err)
			return resp
		}
		adminOK(t, admin.CreateACLs(t.Context(), mayRead...))
		anything := &kmsg.DescribeACLsRequest{ResourceType: 1, ResourcePatternType: 1, Operation: 1, PermissionType: 1}
		adminEqual(t, len(ask(anything).(*kmsg.DescribeACLsResponse).Resources), 1)
		adminOK(t, admin.AlterQuotas(t.Context(), client.QuotaEntity{User: "bob"}, client.SetQuota(client.QuotaFetchRate, 1)))
		adminEqual(t, len(ask(&kmsg.DescribeClientQuotasRequest{}).(*kmsg.DescribeClientQuotasResponse).Entries), 1)
		adminOK(t, admin.SetUser(t.Context(), "bob", "secret", client.Credential{Mechanism: client.MechanismSCRAMSHA256}))
		adminEqual(t, len(ask(&kmsg.DescribeUserSCRAMCredentialsRequest{}).(*kmsg.DescribeUserSCRAMCredentialsResponse).Results), 1)
	})
}
