package conformance

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
)

// quotaEntry changes an entity such as "user=alice client-id", where a type with no name is the default.
func quotaEntry(entity string, ops ...kmsg.AlterClientQuotasRequestEntryOp) kmsg.AlterClientQuotasRequestEntry {
	entry := kmsg.AlterClientQuotasRequestEntry{Ops: ops}
	for part := range strings.FieldsSeq(entity) {
		typ, name, named := strings.Cut(part, "=")
		if entry.Entity = append(entry.Entity, kmsg.AlterClientQuotasRequestEntryEntity{Type: typ}); named {
			entry.Entity[len(entry.Entity)-1].Name = &name
		}
	}
	return entry
}

func quotaOf(key string, value float64) kmsg.AlterClientQuotasRequestEntryOp {
	return kmsg.AlterClientQuotasRequestEntryOp{Key: key, Value: value}
}

func noQuotaOf(key string) kmsg.AlterClientQuotasRequestEntryOp {
	return kmsg.AlterClientQuotasRequestEntryOp{Key: key, Remove: true}
}

func (c *client) alterQuotas(entity string, ops ...kmsg.AlterClientQuotasRequestEntryOp) (code int16) {
	c.Helper()
	return only(c, call(c, 1, &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{quotaEntry(entity, ops...)}}).Entries).ErrorCode
}

// quotaFilter reads a filter such as "user=alice client-id ip=*", where * is any name.
func quotaFilter(filter string, strict bool) *kmsg.DescribeClientQuotasRequest {
	req := &kmsg.DescribeClientQuotasRequest{Strict: strict}
	for _, part := range quotaEntry(filter).Entity {
		component := kmsg.DescribeClientQuotasRequestComponent{EntityType: part.Type, Match: part.Name}
		if part.Name == nil {
			component.MatchType = kmsg.QuotasMatchTypeDefault
		} else if *part.Name == "*" {
			component.MatchType, component.Match = kmsg.QuotasMatchTypeAny, nil
		}
		req.Components = append(req.Components, component)
	}
	return req
}

// quotas returns a sorted line, such as "user=alice: producer_byte_rate=5", for each entity that matches.
func (c *client) quotas(filter string, strict bool) (lines []string) {
	c.Helper()
	reply := call(c, 1, quotaFilter(filter, strict))
	c.ok("DescribeClientQuotas", reply.ErrorCode)
	for _, entry := range reply.Entries {
		var parts, values []string
		for _, part := range entry.Entity {
			parts = append(parts, strings.TrimSuffix(part.Type+"="+orEmpty(part.Name), "="))
		}
		for _, v := range entry.Values {
			values = append(values, fmt.Sprint(v.Key, "=", v.Value))
		}
		slices.Sort(parts)
		slices.Sort(values)
		lines = append(lines, strings.Join(parts, " ")+": "+strings.Join(values, " "))
	}
	slices.Sort(lines)
	return lines
}

func (c *client) awaitQuotas(filter string, lines ...string) {
	c.Helper()
	c.await(fmt.Sprint("the quotas ", lines), func() bool { return slices.Equal(c.quotas(filter, true), lines) })
}

func TestQuotasAreSetCheckedAndRemovedKeyByKey(t *testing.T) {
	c, user := parallel(t), "user="+newName()
	c.ok("setting", c.alterQuotas(user, quotaOf("producer_byte_rate", 5), quotaOf("request_percentage", 0.5)))
	c.awaitQuotas(user, user+": producer_byte_rate=5 request_percentage=0.5")

	reply := call(c, 0, &kmsg.AlterClientQuotasRequest{
		ValidateOnly: true, Entries: []kmsg.AlterClientQuotasRequestEntry{quotaEntry(user, quotaOf("consumer_byte_rate", 6))},
	})
	c.ok("validating", only(c, reply.Entries).ErrorCode)
	c.wantCode("half valid", c.alterQuotas(user, quotaOf("consumer_byte_rate", 6), quotaOf("other", 1)), kerr.InvalidRequest)
	c.ok("changing", c.alterQuotas(user, noQuotaOf("producer_byte_rate"), noQuotaOf("other"), quotaOf("controller_mutation_rate", 1.5)))
	c.awaitQuotas(user, user+": controller_mutation_rate=1.5 request_percentage=0.5")

	c.ok("removing", c.alterQuotas(user, noQuotaOf("controller_mutation_rate"), noQuotaOf("request_percentage")))
	c.awaitQuotas(user)
}

func TestInvalidQuotasAreRefused(t *testing.T) {
	c, user := parallel(t), "user="+newName()
	valid := quotaOf("producer_byte_rate", 1)
	for name, entry := range map[string]kmsg.AlterClientQuotasRequestEntry{
		"no entity":              quotaEntry("", valid),
		"an unknown type":        quotaEntry("group=g", valid),
		"an empty name":          quotaEntry("user=", valid),
		"an address with a user": quotaEntry(user+" ip=192.0.2.1", quotaOf("connection_creation_rate", 1)),
		"no address":             quotaEntry("ip=[", quotaOf("connection_creation_rate", 1)),
		"bytes for an address":   quotaEntry("ip=192.0.2.1", valid),
		"connections for a user": quotaEntry(user, quotaOf("connection_creation_rate", 1)),
		"zero":                   quotaEntry(user, quotaOf("request_percentage", 0)),
		"below zero":             quotaEntry(user, quotaOf("producer_byte_rate", -1)),
		"not a number":           quotaEntry(user, quotaOf("request_percentage", math.NaN())),
		"infinite":               quotaEntry(user, quotaOf("controller_mutation_rate", math.Inf(1))),
		"a fraction of a byte":   quotaEntry(user, quotaOf("consumer_byte_rate", 1.5)),
		"too many bytes":         quotaEntry(user, quotaOf("consumer_byte_rate", 1e19)),
		"too many connections":   quotaEntry("ip=192.0.2.1", quotaOf("connection_creation_rate", 1<<31)),
		"a key twice":            quotaEntry("user="+newName(), valid, valid),
	} {
		reply := call(c, 1, &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{entry}})
		c.wantCode(name, only(c, reply.Entries).ErrorCode, kerr.InvalidRequest)
	}
	twice := quotaEntry("user="+newName(), valid)
	reply := call(c, 1, &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{twice, twice}})
	c.wantCode("an entity twice", only(c, reply.Entries).ErrorCode, kerr.InvalidRequest)
}

func TestQuotaFiltersMatchNamesDefaultsAndAny(t *testing.T) {
	c, user, app := parallel(t), "user="+newName(), "client-id="+newName()
	const ip = "ip=192.0.2.7"
	both, userAndDefault, defaultAndApp := app+" "+user, "client-id "+user, app+" user"
	for _, entity := range []string{user, app, both, userAndDefault, defaultAndApp} {
		c.ok(entity, c.alterQuotas(entity, quotaOf("producer_byte_rate", 1)))
	}
	c.ok(ip, c.alterQuotas(ip, quotaOf("connection_creation_rate", 2)))
	c.awaitQuotas("ip=*", ip+": connection_creation_rate=2")
	for _, row := range []struct {
		filter string
		strict bool
		wanted []string
	}{
		{user, true, []string{user}},
		{user, false, []string{user, both, userAndDefault}},
		{user + " client-id", true, []string{userAndDefault}},
		{user + " client-id=*", false, []string{both, userAndDefault}},
		{app + " user", false, []string{defaultAndApp}},
		{app + " user=", false, nil},
		{"", false, []string{user, app, both, userAndDefault, defaultAndApp}},
		{"", true, nil},
	} {
		var got []string
		for _, line := range c.quotas(row.filter, row.strict) {
			if entity, _, _ := strings.Cut(line, ":"); strings.Contains(entity, user) || strings.Contains(entity, app) {
				got = append(got, entity)
			}
		}
		want(c, fmt.Sprintf("%q, strict %v", row.filter, row.strict), slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(row.wanted)))
	}
}

func TestInvalidQuotaFiltersAreRefused(t *testing.T) {
	c := parallel(t)
	for filter, kind := range map[string]*kerr.Error{
		"=a": kerr.InvalidRequest, "user=a user=b": kerr.InvalidRequest, "user=* ip=*": kerr.InvalidRequest, "group=g": kerr.UnsupportedVersion,
	} {
		c.wantCode(filter, call(c, 1, quotaFilter(filter, false)).ErrorCode, kind)
	}
	for kind, name := range map[kmsg.QuotasMatchType]*string{0: nil, 1: new("a"), 2: new("a"), 3: nil} {
		req := &kmsg.DescribeClientQuotasRequest{Components: []kmsg.DescribeClientQuotasRequestComponent{{EntityType: "user", MatchType: kind, Match: name}}}
		c.wantCode(fmt.Sprint("match type ", int(kind)), call(c, 0, req).ErrorCode, kerr.InvalidRequest)
	}
}

// limited is a client id that has a quota.
type limited struct {
	*client
	id string
}

func (c *client) limit(key string, value float64) limited {
	c.Helper()
	id := newName()
	c.ok("AlterClientQuotas", c.alterQuotas("client-id="+id, quotaOf(key, value)))
	c.awaitQuotas("client-id="+id, fmt.Sprint("client-id=", id, ": ", key, "=", value))
	if rig.TestingKafka() {
		time.Sleep(time.Second) // It describes a quota before it enforces it.
	}
	return limited{c, id}
}

// anew returns another connection of the client, which is not muted.
func (l limited) anew() limited { return limited{dial(l.T), l.id} }

func callAs[R kmsg.Response](l limited, version int16, req request[R]) R {
	l.Helper()
	req.SetVersion(version)
	l.sent++
	l.write(kmsg.NewRequestFormatter(kmsg.FormatterClientID(l.id)).AppendRequest(nil, req, l.sent))
	reply := req.ResponseKind()
	l.readReply(l.sent, reply)
	return reply.(R)
}

func TestProducerOverItsQuotaIsStoredAnsweredAndMuted(t *testing.T) {
	c := parallel(t)
	topic := c.newTopic()
	for _, version := range []int16{3, 9} {
		l := c.limit("producer_byte_rate", 1).anew()
		reply := callAs(l, version, produceRequest(topic, 0, series(1, 10_000)))
		c.ok("Produce", only(c, only(c, reply.Topics).Partitions).ErrorCode)
		want(c, "throttled for longer than a test waits", int64(reply.ThrottleMillis) > patience.Milliseconds(), true)

		l.writeRequest(3, apiVersionsRequest())
		want(c, "the throttle time of another client", call(c, 9, produceRequest(topic, 0, stamped(t0))).ThrottleMillis, 0)
		c.check(l.conn.SetReadDeadline(time.Now().Add(50 * time.Millisecond)))
		if n, _ := l.conn.Read(make([]byte, 1)); n > 0 {
			t.Errorf("v%d: a muted connection was answered", version)
		}
	}
	want(c, "the end of the log", c.logEnd(topic), 4)
}

func TestThrottledFetchReturnsNoRecords(t *testing.T) {
	c := parallel(t)
	topic := c.newTopic()
	c.store(topic, series(1, 10_000))
	l := c.limit("consumer_byte_rate", 1).anew()
	var reply *kmsg.FetchResponse
	c.await("a throttle time", func() bool {
		reply = callAs(l, 12, fetchRequest(topic, 0, 0))
		return reply.ThrottleMillis > 0
	})
	c.ok("Fetch", reply.ErrorCode)
	for _, fetched := range reply.Topics {
		want(c, "the bytes of records", len(only(c, fetched.Partitions).RecordBatches), 0)
	}
	want(c, "another client's batches", len(c.batches(c.fetch(topic, 0))), 1)
}

func TestPartitionsOverTheMutationQuotaAreRefusedOrThrottledByVersion(t *testing.T) {
	c := parallel(t)
	l, first, second := c.limit("controller_mutation_rate", 0.001), newName(), newName()
	created := callAs(l.anew(), 6, createTopicsRequest(topicSpec(first, 2)))
	c.ok("the topic that goes over", only(c, created.Topics).ErrorCode)
	want(c, "its throttle time", created.ThrottleMillis, 0)
	c.awaitLeader(first, 1)

	created = callAs(l.anew(), 6, createTopicsRequest(topicSpec(second, 1)))
	c.wantCode("CreateTopics", only(c, created.Topics).ErrorCode, kerr.ThrottlingQuotaExceeded)
	want(c, "throttled", created.ThrottleMillis > 0, true)
	c.wantCode("CreatePartitions", only(c, callAs(l.anew(), 3, createPartitionsRequest(first, 3)).Topics).ErrorCode, kerr.ThrottlingQuotaExceeded)
	c.wantCode("DeleteTopics", only(c, callAs(l.anew(), 5, deleteTopicsRequest(first)).Topics).ErrorCode, kerr.ThrottlingQuotaExceeded)

	created = callAs(c.limit("controller_mutation_rate", 0.001).anew(), 5, createTopicsRequest(topicSpec(second, 2)))
	c.ok("an older CreateTopics", only(c, created.Topics).ErrorCode)
	want(c, "it is throttled", created.ThrottleMillis > 0, true)
}
