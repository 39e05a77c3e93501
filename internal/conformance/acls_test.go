package conformance

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
)

// operations lists the bits of an authorized-operations field.
func operations(bits int32) (ops []kmsg.ACLOperation) {
	for op := range kmsg.ACLOperation(32) {
		if bits&(1<<op) != 0 {
			ops = append(ops, op)
		}
	}
	return ops
}

type ops = []kmsg.ACLOperation

var topicOps = ops{opRead, opWrite, opCreate, opDelete, opAlter, opDescribe, opDescribeConfigs, opAlterConfigs}

func without(all ops, some ...kmsg.ACLOperation) ops {
	return slices.DeleteFunc(slices.Clone(all), func(op kmsg.ACLOperation) bool { return slices.Contains(some, op) })
}

// rightsOn returns what c may do to a topic, or nothing if it may not describe it.
func (c *client) rightsOn(topic string) ops {
	c.Helper()
	req := metadataRequest(topic)
	req.IncludeTopicAuthorizedOperations = true
	reply := only(c, call(c, 12, req).Topics)
	if reply.ErrorCode == kerr.TopicAuthorizationFailed.Code {
		return nil
	}
	return operations(reply.AuthorizedOperations)
}

func TestACLsDecideWhatAUserMayDo(t *testing.T) {
	a := strict.parallel(t)
	stem := newName()
	topic := a.create(topicSpec(stem+".orders", 1))
	can := func(op kmsg.ACLOperation) acl { return allow(op, onTopic, topic) }
	cannot := func(op kmsg.ACLOperation) acl { return deny(op, onTopic, topic) }
	reader := ops{opRead, opDescribe}

	for what, test := range map[string]struct {
		acls []acl
		may  ops
	}{
		"no ACL":                               {nil, nil},
		"All":                                  {[]acl{can(opAll)}, topicOps},
		"Describe implies nothing":             {[]acl{can(opDescribe)}, ops{opDescribe}},
		"Read implies Describe":                {[]acl{can(opRead)}, reader},
		"Write implies Describe":               {[]acl{can(opWrite)}, ops{opWrite, opDescribe}},
		"Delete implies Describe":              {[]acl{can(opDelete)}, ops{opDelete, opDescribe}},
		"Alter implies Describe":               {[]acl{can(opAlter)}, ops{opAlter, opDescribe}},
		"Create does not":                      {[]acl{can(opCreate)}, nil},
		"nor do the rights to configs":         {[]acl{can(opAlterConfigs), can(opDescribeConfigs)}, nil},
		"AlterConfigs implies DescribeConfigs": {[]acl{can(opAlterConfigs), can(opDescribe)}, ops{opDescribe, opDescribeConfigs, opAlterConfigs}},

		"a denial wins":                 {[]acl{can(opRead), can(opWrite), cannot(opWrite)}, reader},
		"a denial implies nothing":      {[]acl{can(opAll), cannot(opRead), cannot(opAlterConfigs)}, without(topicOps, opRead, opAlterConfigs)},
		"a denied right still implies":  {[]acl{can(opRead), cannot(opRead)}, ops{opDescribe}},
		"a denial beats an implication": {[]acl{can(opRead), cannot(opDescribe)}, nil},
		"a denial of All":               {[]acl{can(opRead), cannot(opAll)}, nil},
		"a denial by prefix":            {[]acl{can(opAll), asPrefix(deny(opWrite, onTopic, stem))}, without(topicOps, opWrite)},
		"a denial by wildcard":          {[]acl{can(opAll), deny(opWrite, onTopic, "*")}, without(topicOps, opWrite)},

		"a prefix":                     {[]acl{asPrefix(allow(opRead, onTopic, stem))}, reader},
		"the whole name as a prefix":   {[]acl{asPrefix(can(opRead))}, reader},
		"a longer prefix":              {[]acl{asPrefix(allow(opRead, onTopic, topic+"x"))}, nil},
		"a prefix beside a nearer one": {[]acl{asPrefix(allow(opRead, onTopic, stem)), asPrefix(allow(opWrite, onTopic, stem+".a"))}, reader},
		"a literal is not a prefix":    {[]acl{allow(opRead, onTopic, stem)}, nil},
		"the wildcard":                 {[]acl{allow(opRead, onTopic, "*")}, reader},
		"a star in a name is text":     {[]acl{allow(opRead, onTopic, stem+"*")}, nil},
		"a star as a prefix is text":   {[]acl{asPrefix(allow(opRead, onTopic, "*"))}, nil},
		"names have case":              {[]acl{allow(opRead, onTopic, stem+".ORDERS")}, nil},
		"another type of resource":     {[]acl{allow(opAll, onGroup, topic), allow(opAll, onCluster, theCluster)}, nil},

		"the client's host":       {[]acl{from("127.0.0.1", can(opRead))}, reader},
		"another host":            {[]acl{from("127.0.0.2", can(opRead))}, nil},
		"a host's name":           {[]acl{from("localhost", can(opRead))}, nil},
		"a denial for its host":   {[]acl{can(opRead), from("127.0.0.1", cannot(opAll))}, nil},
		"a denial for another":    {[]acl{can(opRead), from("127.0.0.2", cannot(opAll))}, reader},
		"a network that has it":   {[]acl{from("127.0.0.0/24", can(opRead))}, reader},
		"a network that lacks it": {[]acl{from("127.0.1.0/24", can(opRead))}, nil},
	} {
		t.Run(what, func(t *testing.T) {
			user := strict.parallel(t).userWith(test.acls...)
			want(user, "rights", user.rightsOn(topic), test.may)
		})
	}
}

func TestWildcardPrincipalBindsAllButSuperUsers(t *testing.T) {
	a := strict.parallel(t)
	topic := a.newTopic()
	a.grant("*", allow(opRead, onTopic, topic), deny(opWrite, onTopic, topic))
	a.grant("root", deny(opAll, onTopic, topic))
	want(a.client, "a user", a.userWith(allow(opWrite, onTopic, topic)).rightsOn(topic), ops{opRead, opDescribe})
	want(a.client, "a super user", a.as("root").rightsOn(topic), topicOps)
}

func TestResourceIsOpenUntilAnACLSpeaksOfItIfTheBrokerSaysSo(t *testing.T) {
	a := lenient.parallel(t)
	user := a.userWith()
	for what, pattern := range map[string]func(acl) acl{"literal": func(rule acl) acl { return rule }, "prefixed": asPrefix} {
		topic := a.newTopic()
		want(user, "with no ACL", user.rightsOn(topic), topicOps)
		a.grant("another", pattern(deny(opAlterConfigs, onTopic, topic)))
		want(user, "with another's "+what+" ACL", user.rightsOn(topic), nil)
	}
}

// revoke deletes ACLs, waits until they are gone, and returns how many they were.
func (a admin) revoke(filter aclFilter) int {
	a.Helper()
	result := only(a.client, call(a.client, 3, deleteACLsRequest(filter)).Results)
	a.ok("DeleteAcls", result.ErrorCode)
	a.await("the ACLs to go", func() bool { return a.findACLs(filter) == nil })
	return len(result.MatchingACLs)
}

func TestRevokedRightEndsAFetchSessionsAccess(t *testing.T) {
	a := strict.parallel(t)
	topic, name := a.newTopic(), newName()
	a.grant(name, allow(opRead, onTopic, topic))
	user, req := a.as(name), fetchRequest(topic, 0, 0)
	req.SessionEpoch = 0
	opened := call(user, 11, req)
	user.ok("Fetch", user.onlyFetched(opened).ErrorCode)

	a.revoke(allOf(name))
	a.store(topic, stamped(t0))
	req.SessionID, req.SessionEpoch, req.Topics = opened.SessionID, 1, nil
	p := user.onlyFetched(call(user, 11, req))
	user.wantCode("the session's next fetch", p.ErrorCode, kerr.TopicAuthorizationFailed)
	want(user, "records", p.RecordBatches, nil)
}

func TestFiltersFindAndDeleteTheSameACLs(t *testing.T) {
	t.Parallel()
	const wildcard, exact, prefix, denial, elsewhere, group = 0, 1, 2, 3, 4, 5
	acls := []acl{
		wildcard:  allow(opRead, onTopic, "*"),
		exact:     allow(opAll, onTopic, "orders"),
		prefix:    asPrefix(allow(opRead, onTopic, "ord")),
		denial:    deny(opWrite, onTopic, "ord"),
		elsewhere: from("127.0.0.2", allow(opRead, onTopic, "payments")),
		group:     allow(opRead, onGroup, "orders"),
	}
	const anyPattern, match = kmsg.ACLResourcePatternTypeAny, kmsg.ACLResourcePatternTypeMatch
	for what, test := range map[string]struct {
		filter aclFilter // What is left out matches anything.
		finds  []int
	}{
		"everything":             {aclFilter{}, []int{wildcard, exact, prefix, denial, elsewhere, group}},
		"a type":                 {aclFilter{ResourceType: onGroup}, []int{group}},
		"a name":                 {aclFilter{ResourceName: new("ord")}, []int{prefix, denial}},
		"a literal name":         {aclFilter{ResourceName: new("ord"), ResourcePatternType: literal}, []int{denial}},
		"the wildcard's name":    {aclFilter{ResourceName: new("*")}, []int{wildcard}},
		"prefixes":               {aclFilter{ResourcePatternType: prefixed}, []int{prefix}},
		"what bears on a name":   {aclFilter{ResourceName: new("orders"), ResourcePatternType: match}, []int{wildcard, exact, prefix, group}},
		"what bears on any name": {aclFilter{ResourceType: onGroup, ResourcePatternType: match}, []int{group}},
		"a host":                 {aclFilter{Host: new("127.0.0.2")}, []int{elsewhere}},
		"the wildcard host":      {aclFilter{Host: new("*")}, []int{wildcard, exact, prefix, denial, group}},
		"an operation":           {aclFilter{Operation: opWrite}, []int{denial}},
		"the operation All":      {aclFilter{Operation: opAll}, []int{exact}},
		"an implied operation":   {aclFilter{Operation: opDescribe}, nil},
		"denials":                {aclFilter{PermissionType: kmsg.ACLPermissionTypeDeny}, []int{denial}},
	} {
		t.Run(what, func(t *testing.T) {
			a, user, f := strict.parallel(t), newName(), test.filter
			a.grant(user, acls...)
			f.Principal, f.ResourcePatternType = allOf(user).Principal, cmp.Or(f.ResourcePatternType, anyPattern)
			f.ResourceType, f.Operation = cmp.Or(f.ResourceType, kmsg.ACLResourceTypeAny), cmp.Or(f.Operation, kmsg.ACLOperationAny)
			f.PermissionType = cmp.Or(f.PermissionType, kmsg.ACLPermissionTypeAny)

			var got []int
			for _, rule := range a.findACLs(f) {
				got = append(got, slices.IndexFunc(of(user, acls...), func(made acl) bool { return fmt.Sprint(made) == fmt.Sprint(rule) }))
			}
			want(a.client, "found", slices.Sorted(slices.Values(got)), test.finds)
			want(a.client, "deleted", a.revoke(f), len(test.finds))
			want(a.client, "left", len(a.findACLs(allOf(user))), len(acls)-len(test.finds))
		})
	}
}

func TestACLIsStoredOnceHoweverOftenItIsCreated(t *testing.T) {
	a, user, rule := strict.parallel(t), newName(), allow(opRead, onTopic, newName())
	a.grant(user, rule, rule)
	a.grant(user, rule)
	want(a.client, "ACLs", a.findACLs(allOf(user)), of(user, rule))
	results := call(a.client, 3, deleteACLsRequest(allOf(user), allOf(user))).Results
	want(a.client, "matches of two filters", []int{len(results[0].MatchingACLs), len(results[1].MatchingACLs)}, []int{1, 1})
}

func TestInvalidACLIsRefused(t *testing.T) {
	t.Parallel()
	for what, spoil := range map[string]func(*acl){
		"no name":                   func(r *acl) { r.ResourceName = "" },
		"another cluster":           func(r *acl) { r.ResourceType = onCluster },
		"a principal with no type":  func(r *acl) { r.Principal = "alice" },
		"a network that is not one": func(r *acl) { r.Host = "127.0.0.0/33" },
		"any type of resource":      func(r *acl) { r.ResourceType = kmsg.ACLResourceTypeAny },
		"any pattern":               func(r *acl) { r.ResourcePatternType = kmsg.ACLResourcePatternTypeAny },
		"any pattern that matches":  func(r *acl) { r.ResourcePatternType = kmsg.ACLResourcePatternTypeMatch },
		"any operation":             func(r *acl) { r.Operation = kmsg.ACLOperationAny },
		"any permission":            func(r *acl) { r.PermissionType = kmsg.ACLPermissionTypeAny },
		"an unknown operation":      func(r *acl) { r.Operation = 99 },
	} {
		t.Run(what, func(t *testing.T) {
			a, user := strict.parallel(t), newName()
			acls := of(user, allow(opRead, onTopic, newName()), allow(opRead, onTopic, newName()))
			spoil(&acls[0])
			reply := call(a.client, 3, &kmsg.CreateACLsRequest{Creations: acls})
			if rig.TestingKafka() && strings.HasPrefix(what, "any") { // It fails the whole request.
				a.wantCode("the invalid one", reply.Results[0].ErrorCode, kerr.UnknownServerError)
				return
			}
			a.wantCode("the invalid one", reply.Results[0].ErrorCode, kerr.InvalidRequest)
			a.wantCode("its neighbour", reply.Results[1].ErrorCode, none)
			a.await("only the neighbour", func() bool { return len(a.findACLs(allOf(user))) == 1 })
		})
	}
}

func TestAuthorizedOperationsAreTheCallers(t *testing.T) {
	f := newFixture(strict.parallel(t).client)
	a, consumers, sharers := strict.dial(t), f.newGroup(), f.sharer().join.GroupID
	f.newConsumer(consumers, f.topic).enter()
	user := a.userWith(allow(opWrite, onTopic, f.topic), allow(opRead, onGroup, "*"), allow(opAlter, onCluster, theCluster))
	blind := a.userWith(allow(opIdempotentWrite, onCluster, theCluster))
	groupOps := ops{opRead, opDelete, opDescribe, opDescribeConfigs, opAlterConfigs}
	clusterOps := ops{opCreate, opAlter, opDescribe, opClusterAction, opDescribeConfigs, opAlterConfigs, opIdempotentWrite}
	inMetadata := func(c *client, ask bool) int32 {
		req := metadataRequest()
		req.IncludeClusterAuthorizedOperations = ask
		return call(c, 10, req).AuthorizedOperations
	}
	inCluster := func(c *client, ask bool) int32 {
		return call(c, 1, &kmsg.DescribeClusterRequest{EndpointType: 1, IncludeClusterAuthorizedOperations: ask}).ClusterAuthorizedOperations
	}

	for what, test := range map[string]struct {
		field     func(c *client, ask bool) int32
		some, all ops
	}{
		"Metadata":        {inMetadata, ops{opAlter, opDescribe}, clusterOps},
		"DescribeCluster": {inCluster, ops{opAlter, opDescribe}, clusterOps},
		"DescribeGroups": {func(c *client, ask bool) int32 {
			return only(c, call(c, 5, &kmsg.DescribeGroupsRequest{Groups: []string{f.group}, IncludeAuthorizedOperations: ask}).Groups).AuthorizedOperations
		}, ops{opRead, opDescribe}, groupOps},
		"ConsumerGroupDescribe": {func(c *client, ask bool) int32 {
			return only(c, call(c, 1, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{consumers}, IncludeAuthorizedOperations: ask}).Groups).AuthorizedOperations
		}, ops{opRead, opDescribe}, groupOps},
		"ShareGroupDescribe": {func(c *client, ask bool) int32 {
			return only(c, call(c, 1, &kmsg.ShareGroupDescribeRequest{GroupIDs: []string{sharers}, IncludeAuthorizedOperations: ask}).Groups).AuthorizedOperations
		}, ops{opRead, opDescribe}, groupOps},
	} {
		want(user, what, operations(test.field(user, true)), test.some)
		want(user, what+" of a super user", operations(test.field(a.client, true)), test.all)
		want(user, what+", not asked for", test.field(user, false), math.MinInt32)
	}
	want(user, "DescribeTopicPartitions", operations(only(user, call(user, 0, describePartitionsRequest(1, f.topic)).Topics).AuthorizedOperations), ops{opWrite, opDescribe})
	want(blind, "of a cluster that it may not describe", []int32{inMetadata(blind, true), inCluster(blind, true)}, []int32{0, 0})
}
