package metadata

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/wire"
)

// Names that have a meaning of their own in an ACL.
const (
	// Wildcard stands for every host and, as a literal pattern, for every resource of a type.
	Wildcard = "*"
	// AnyUser stands for every principal.
	AnyUser = "User:*"
	// ClusterResource is the name of the only resource whose type is the cluster.
	ClusterResource = "kafka-cluster"
)

// TwoPhaseCommit is the last of Kafka's operations (KIP-939), for which kmsg has no name.
const TwoPhaseCommit kmsg.ACLOperation = 15

const (
	literal  = kmsg.ACLResourcePatternTypeLiteral
	prefixed = kmsg.ACLResourcePatternTypePrefixed
)

// ACL allows or denies an operation on some resources to a principal at some hosts.
type ACL struct {
	Pattern
	Principal string
	Rule
}

// Pattern names one resource, all of a type, or those with a prefix.
type Pattern struct {
	Resource kmsg.ACLResourceType
	Type     kmsg.ACLResourcePatternType
	Name     string
}

// Rule is what an ACL says to its principal about its pattern.
type Rule struct {
	// Host is [Wildcard], an IP address or a CIDR range, as it was written. Any other text stands for no host.
	Host       string
	Operation  kmsg.ACLOperation
	Permission kmsg.ACLPermissionType
}

// Covers reports whether the pattern takes in the resource of its type with that name.
func (p Pattern) Covers(name string) bool {
	if p.Type == prefixed {
		return strings.HasPrefix(name, p.Name)
	}
	return p.Name == name || p.Name == Wildcard
}

// Check returns INVALID_REQUEST unless the ACL can be stored.
func (a ACL) Check() error {
	_, isRange := a.Hosts()
	switch {
	case a.Resource < kmsg.ACLResourceTypeTopic || a.Resource > kmsg.ACLResourceTypeUser:
		return invalid("an ACL needs one type of resource, and %d (%s) is not one", a.Resource, a.Resource)
	case a.Type != literal && a.Type != prefixed:
		return invalid("an ACL's pattern is LITERAL or PREFIXED, not %d (%s)", a.Type, a.Type)
	case a.Operation < kmsg.ACLOperationAll || a.Operation > TwoPhaseCommit:
		return invalid("an ACL needs one operation or ALL, and %d (%s) is neither", a.Operation, a.Operation)
	case a.Permission != kmsg.ACLPermissionTypeAllow && a.Permission != kmsg.ACLPermissionTypeDeny:
		return invalid("an ACL's permission is ALLOW or DENY, not %d (%s)", a.Permission, a.Permission)
	case a.Resource == kmsg.ACLResourceTypeCluster && a.Name != ClusterResource:
		return invalid("the cluster's name in an ACL is %q, not %.100q", ClusterResource, a.Name)
	case a.Name == "":
		return invalid("an ACL needs a resource name; the literal name %q stands for all", Wildcard)
	case !strings.Contains(a.Principal, ":"):
		return invalid("the principal %.100q has no type; write it as in User:alice", a.Principal)
	case a.Host == "":
		return invalid("an ACL needs a host; %q stands for all", Wildcard)
	case strings.Contains(a.Host, "/") && !isRange:
		return invalid("the host %.100q is not a CIDR range; write it as in 10.0.0.0/8 or 2001:db8::/32", a.Host)
	}
	return nil
}

func invalid(format string, args ...any) error {
	return wire.Errorf(kerr.InvalidRequest, format, args...)
}

func (a ACL) String() string {
	return fmt.Sprintf("%s %q from %q %s on %s %s %q", a.Permission, a.Principal, a.Host, a.Operation, a.Resource, a.Type, a.Name)
}

// TextBytes returns the length of the ACL's strings together.
func (a ACL) TextBytes() int { return len(a.Name) + len(a.Principal) + len(a.Host) }

// Hosts returns the addresses that Host spells, in whichever way, if it is an address or a range.
func (r Rule) Hosts() (_ netip.Prefix, ok bool) {
	const mappedBits = 96 // Those of ::ffff:0:0, under which IPv6 holds the addresses of IPv4.
	if r.Host == Wildcard {
		return netip.Prefix{}, false
	}
	hosts, _ := netip.ParsePrefix(r.Host)
	if !strings.Contains(r.Host, "/") {
		addr, _ := netip.ParseAddr(r.Host)
		hosts = netip.PrefixFrom(addr, addr.BitLen())
	}
	if hosts.Addr().Is4In6() && hosts.Bits() >= mappedBits {
		hosts = netip.PrefixFrom(hosts.Addr().Unmap(), hosts.Bits()-mappedBits)
	}
	return hosts, hosts.IsValid()
}

// ACLRecord adds an ACL or, with Remove, takes it away.
type ACLRecord struct {
	ACL
	Remove bool
}

func (*ACLRecord) kind() kind { return aclV0 }

func (r *ACLRecord) code(c *codec) {
	c.bool(&r.Remove)
	codeNarrow(c, &r.Resource)
	codeNarrow(c, &r.Type)
	c.string(&r.Name)
	c.string(&r.Principal)
	c.string(&r.Host)
	codeNarrow(c, &r.Operation)
	codeNarrow(c, &r.Permission)
}

func (r *ACLRecord) apply(d *draft) error {
	if err := r.Check(); err != nil {
		return err
	}
	if !d.ownsACLs {
		d.acls, d.ownsACLs = d.ACLs().copyAt(d.Index), true
	}
	if r.Remove {
		return d.acls.remove(r.ACL)
	}
	return d.acls.add(r.ACL)
}
