package client

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// An ACL allows or denies one principal one operation on a resource. A denial beats any allowance.
type ACL struct {
	// Principal has a type and a name, as in "User:alice". "User:*" is everyone.
	Principal string
	// Host is the IP address that the client connects from. Empty or "*" means any.
	Host       string
	Permission Permission
	Operation  Operation
	Resource   Resource
}

// Allow returns the ACLs that let a principal do some operations on a resource, from any host.
func Allow(principal string, on Resource, operations ...Operation) []ACL {
	return aclsFor(principal, Allowed, on, operations)
}

// Deny returns the ACLs that keep a principal from some operations on a resource, from any host.
func Deny(principal string, on Resource, operations ...Operation) []ACL {
	return aclsFor(principal, Denied, on, operations)
}

func aclsFor(principal string, permission Permission, on Resource, operations []Operation) []ACL {
	acls := make([]ACL, len(operations))
	for i, op := range operations {
		acls[i] = ACL{Principal: principal, Host: wildcard, Permission: permission, Operation: op, Resource: on}
	}
	return acls
}

const wildcard = "*"

// String returns a form such as: Allow User:alice Read on Topic orders from *.
// A name with a space or anything unusual in it is quoted, so that no two ACLs read alike.
func (a ACL) String() string {
	return fmt.Sprintf("%s %s %s on %v from %s", a.Permission, word(a.Principal), a.Operation, a.Resource, word(cmp.Or(a.Host, wildcard)))
}

// word quotes a name that could pass for several, or for something else.
func word(name string) string {
	if quoted := strconv.Quote(name); strings.Contains(name, " ") || quoted != `"`+name+`"` {
		return quoted
	}
	return name
}

// Filter returns the filter that matches this ACL and no other, if the ACL is complete.
func (a ACL) Filter() ACLFilter {
	return ACLFilter{
		Principal: a.Principal, Host: cmp.Or(a.Host, wildcard), Permission: a.Permission, Operation: a.Operation,
		ResourceType: a.Resource.Type, ResourceName: a.Resource.Name, Pattern: a.Resource.pattern(),
	}
}

func (a ACL) compare(b ACL) int {
	return cmp.Or(cmp.Compare(a.Resource.Type, b.Resource.Type), cmp.Compare(a.Resource.Name, b.Resource.Name),
		cmp.Compare(a.Resource.pattern(), b.Resource.pattern()), cmp.Compare(a.Principal, b.Principal),
		cmp.Compare(a.Operation, b.Operation), cmp.Compare(a.Permission, b.Permission), cmp.Compare(a.Host, b.Host))
}

// Resource is what an ACL is about.
type Resource struct {
	Type ResourceType
	// Name is "*" for every resource of the type.
	Name string
	// Prefix widens it to every name that starts with Name.
	Prefix bool
}

// TopicResource is a topic, or with "*" every topic.
func TopicResource(name string) Resource { return Resource{Type: ResourceTopic, Name: name} }

// GroupResource is a group of any type, or with "*" every group.
func GroupResource(name string) Resource { return Resource{Type: ResourceGroup, Name: name} }

// TransactionalIDResource is a transactional id, or with "*" every one.
func TransactionalIDResource(id string) Resource {
	return Resource{Type: ResourceTransactionalID, Name: id}
}

// ClusterResource is the cluster itself.
func ClusterResource() Resource { return Resource{Type: ResourceCluster, Name: "kafka-cluster"} }

// Prefixed returns r widened to every name that starts with its own.
func (r Resource) Prefixed() Resource {
	r.Prefix = true
	return r
}

// String returns a form such as "Topic orders" or "Topic prefix orders.".
func (r Resource) String() string {
	if r.Prefix {
		return fmt.Sprintf("%s prefix %s", r.Type, word(r.Name))
	}
	return fmt.Sprintf("%s %s", r.Type, word(r.Name))
}

func (r Resource) pattern() Pattern {
	if r.Prefix {
		return PatternPrefixed
	}
	return PatternLiteral
}

// ACLFilter picks the ACLs that agree with each field that is set. A "*" picks only ACLs that themselves have one.
type ACLFilter struct {
	Principal, Host string
	Permission      Permission
	Operation       Operation
	ResourceType    ResourceType
	ResourceName    string
	Pattern         Pattern
}

// Permission says whether an ACL allows or denies.
type Permission string

// The permissions.
const (
	Allowed Permission = "Allow"
	Denied  Permission = "Deny"
)

// Operation is something that a principal may do to a resource.
type Operation string

// The operations. To allow Read, Write, Delete or Alter also allows Describe, and AlterConfigs allows DescribeConfigs.
const (
	OpAll             Operation = "All"
	OpRead            Operation = "Read"
	OpWrite           Operation = "Write"
	OpCreate          Operation = "Create"
	OpDelete          Operation = "Delete"
	OpAlter           Operation = "Alter"
	OpDescribe        Operation = "Describe"
	OpClusterAction   Operation = "ClusterAction"
	OpDescribeConfigs Operation = "DescribeConfigs"
	OpAlterConfigs    Operation = "AlterConfigs"
	OpIdempotentWrite Operation = "IdempotentWrite"
	OpCreateTokens    Operation = "CreateTokens"
	OpDescribeTokens  Operation = "DescribeTokens"
	OpTwoPhaseCommit  Operation = "TwoPhaseCommit"
)

// ResourceType is a kind of [Resource].
type ResourceType string

// The types of resource.
const (
	ResourceTopic           ResourceType = "Topic"
	ResourceGroup           ResourceType = "Group"
	ResourceCluster         ResourceType = "Cluster"
	ResourceTransactionalID ResourceType = "TransactionalId"
	ResourceDelegationToken ResourceType = "DelegationToken"
	ResourceUser            ResourceType = "User"
)

// Pattern says how an [ACLFilter] treats names.
type Pattern string

// The patterns.
const (
	// PatternLiteral picks ACLs for a whole name, and PatternPrefixed those for a prefix.
	PatternLiteral  Pattern = "Literal"
	PatternPrefixed Pattern = "Prefixed"
	// PatternMatch picks every ACL that bears on the resource: by its name, by a prefix of that, or by "*".
	PatternMatch Pattern = "Match"
)

// aclNames lists the values of a field in the order of their codes.
type aclNames[N ~string, C ~int8] []N

// In each field of an ACL, code 0 is unknown and code 1 is a filter's "any".
const anyCode, firstNamedCode = 1, 2

var (
	permissions   = aclNames[Permission, kmsg.ACLPermissionType]{Denied, Allowed}
	patterns      = aclNames[Pattern, kmsg.ACLResourcePatternType]{PatternMatch, PatternLiteral, PatternPrefixed}
	resourceTypes = aclNames[ResourceType, kmsg.ACLResourceType]{
		ResourceTopic, ResourceGroup, ResourceCluster, ResourceTransactionalID, ResourceDelegationToken, ResourceUser,
	}
	operations = aclNames[Operation, kmsg.ACLOperation]{
		OpAll, OpRead, OpWrite, OpCreate, OpDelete, OpAlter, OpDescribe, OpClusterAction, OpDescribeConfigs,
		OpAlterConfigs, OpIdempotentWrite, OpCreateTokens, OpDescribeTokens, OpTwoPhaseCommit,
	}
)

// code returns the code of a name in any case. The empty name means any.
func (names aclNames[N, C]) code(field string, name N) (C, error) {
	if name == "" {
		return anyCode, nil
	}
	at := slices.IndexFunc(names, func(n N) bool { return strings.EqualFold(string(n), string(name)) })
	if at < 0 {
		return 0, fmt.Errorf("the %s %q is none of %v", field, name, []N(names))
	}
	return C(at + firstNamedCode), nil
}

// name is never empty, so that an ACL from a newer broker cannot turn into a filter that matches more.
func (names aclNames[N, C]) name(code C) N {
	if at := int(code) - firstNamedCode; at >= 0 && at < len(names) {
		return names[at]
	}
	return N(fmt.Sprintf("Unknown(%d)", code))
}

// authorizedOperations reads a set that has a bit for each operation's code (KIP-430). It is negative if it was left out.
func authorizedOperations(bits int32) (authorized []Operation) {
	for i, op := range operations {
		if bits > 0 && bits&(1<<(i+firstNamedCode)) != 0 {
			authorized = append(authorized, op)
		}
	}
	return authorized
}
