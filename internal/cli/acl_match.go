package cli

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/klamm-io/klamm/client"
)

// anyOf reports whether some item passes, or none is given.
func anyOf[T any](items []T, passes func(T) bool) bool {
	return len(items) == 0 || slices.ContainsFunc(items, passes)
}

func (f *aclFlags) permits(acl client.ACL) bool {
	return (!f.allow || acl.Permission == client.Allowed) && (!f.deny || acl.Permission == client.Denied)
}

// names reports whether an ACL has exactly what is given.
func (f *aclFlags) names(principals []string, acl client.ACL) bool {
	anyOperation := len(f.operations) == 0 && !f.producer && !f.consumer
	return f.permits(acl) &&
		anyOf(principals, func(name string) bool { return principalOf(name) == acl.Principal }) &&
		anyOf(f.resources, func(r client.Resource) bool { return r == acl.Resource }) &&
		anyOf(f.hosts, func(host string) bool { return host == acl.Host }) &&
		(anyOperation || slices.Contains(f.operationsFor(acl.Resource.Type), acl.Operation)) &&
		(!f.producer && !f.consumer || f.deny || acl.Permission == client.Allowed) // To take a role away must not lift a denial.
}

// bearsOn reports whether an ACL has a say in some of what is given.
func (f *aclFlags) bearsOn(principals []string, acl client.ACL) bool {
	return f.permits(acl) &&
		anyOf(principals, func(name string) bool {
			return acl.Principal == principalOf(name) || acl.Principal == userType+wildcard
		}) &&
		anyOf(f.resources, func(r client.Resource) bool { return covers(acl.Resource, r) || covers(r, acl.Resource) }) &&
		anyOf(f.hosts, func(host string) bool { return coversHost(acl.Host, host) }) &&
		anyOf(f.operations, func(op client.Operation) bool { return decides(acl, op) })
}

func covers(wide, narrow client.Resource) bool {
	if wide.Prefix {
		return wide.Type == narrow.Type && strings.HasPrefix(narrow.Name, wide.Name)
	}
	return wide == narrow || wide.Type == narrow.Type && wide.Name == wildcard
}

func coversHost(wide, narrow string) bool {
	block, _ := netip.ParsePrefix(wide)
	address, _ := netip.ParseAddr(narrow) // Neither is in the other unless both are valid.
	return wide == narrow || wide == wildcard || block.Contains(address)
}

// implied has what else an operation allows.
var implied = map[client.Operation]client.Operation{
	client.OpRead: client.OpDescribe, client.OpWrite: client.OpDescribe, client.OpDelete: client.OpDescribe,
	client.OpAlter: client.OpDescribe, client.OpAlterConfigs: client.OpDescribeConfigs,
}

func decides(acl client.ACL, op client.Operation) bool {
	return acl.Operation == op || acl.Operation == client.OpAll || acl.Permission == client.Allowed && implied[acl.Operation] == op
}
