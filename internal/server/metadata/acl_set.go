package metadata

import (
	"fmt"
	"iter"
	"net/netip"
	"slices"
	"strings"

	"github.com/tidwall/btree"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ACLs is the set of a cluster's ACLs. Finding those that bear on a resource takes no lock and allocates nothing.
type ACLs struct {
	// Revision changes whenever the set does, so that a decision can be kept until then.
	Revision uint64
	// Count is the number of ACLs, and TextBytes the sum of their [ACL.TextBytes].
	Count, TextBytes int

	grants sealedTree
	// patterns has a Grant with no principal for each pattern in use, which counts those in grants.
	patterns sealedTree
}

// Grant holds all the ACLs that have one principal and one pattern.
type Grant struct {
	Principal string
	Pattern
	rules   []parsedRule
	holders int // Only in ACLgrantsIn(s.patterns).
}

type parsedRule struct {
	Rule
	hosts netip.Prefix
}

// RulesAt yields the rules that hold for a client at an address, which must be unmapped and have no zone.
func (g *Grant) RulesAt(host netip.Addr) iter.Seq[Rule] {
	return func(yield func(Rule) bool) {
		for i := range g.rules {
			if r := &g.rules[i]; (r.Host == Wildcard || r.hosts.Contains(host)) && !yield(r.Rule) {
				return
			}
		}
	}
}

func (g *Grant) find(rule Rule) int {
	return slices.IndexFunc(g.rules, func(r parsedRule) bool { return r.Rule == rule })
}

func lessGrant(a, b Grant) bool {
	if order := strings.Compare(a.Principal, b.Principal); order != 0 {
		return order < 0
	}
	switch {
	case a.Resource != b.Resource:
		return a.Resource < b.Resource
	case a.Type != b.Type:
		return a.Type < b.Type
	}
	return a.Name < b.Name
}

var noACLs = &ACLs{grants: newGrantTree(), patterns: newGrantTree()}

func newGrantTree() sealedTree {
	return btree.NewBTreeGOptions(lessGrant, btree.Options{NoLocks: true})
}

//go:noinline
func grantsIn(tree sealedTree) *btree.BTreeG[Grant] { return tree.(*btree.BTreeG[Grant]) }

// ACLs returns the cluster's ACLs.
func (im *Image) ACLs() *ACLs {
	if im.acls == nil {
		return noACLs
	}
	return im.acls
}

func (s *ACLs) grantOf(acl ACL) Grant {
	key := Grant{Principal: acl.Principal, Pattern: acl.Pattern}
	if grant, ok := grantsIn(s.grants).Get(key); ok {
		return grant
	}
	return key
}

// Has reports whether the set holds an ACL, and how many it holds with the same principal and pattern.
func (s *ACLs) Has(acl ACL) (has bool, alike int) {
	grant := s.grantOf(acl)
	return grant.find(acl.Rule) >= 0, len(grant.rules)
}

// GrantsOf calls visit with each grant of exactly that principal on a type of resource, until it returns false.
func (s *ACLs) GrantsOf(principal string, resource kmsg.ACLResourceType, visit func(Grant) bool) {
	grantsIn(s.grants).Ascend(Grant{Principal: principal, Pattern: Pattern{Resource: resource}}, func(g Grant) bool {
		return g.Principal == principal && g.Resource == resource && visit(g)
	})
}

// Covering calls visit with each grant of exactly that principal that takes in all of a pattern.
func (s *ACLs) Covering(principal string, p Pattern, visit func(Grant)) {
	covering(grantsIn(s.grants), Grant{Principal: principal, Pattern: p}, visit)
}

// Guards reports whether any ACL, of any principal, takes in all of a pattern.
func (s *ACLs) Guards(p Pattern) (guarded bool) {
	covering(grantsIn(s.patterns), Grant{Pattern: p}, func(Grant) { guarded = true })
	return guarded
}

func covering(tree *btree.BTreeG[Grant], key Grant, visit func(Grant)) {
	name := key.Name
	if key.Type == literal && name != Wildcard {
		if grant, ok := tree.Get(key); ok {
			visit(grant)
		}
	}
	key.Type, key.Name = literal, Wildcard
	if grant, ok := tree.Get(key); ok {
		visit(grant)
	}
	// A name's prefixes sort before it. Going down from it, a pattern that is not one of them shows that
	// none is left that is longer than what the two have in common, so the search leaps there.
	for key.Type, key.Name = prefixed, name; key.Name != ""; {
		next := ""
		tree.Descend(key, func(g Grant) bool {
			if g.Type != prefixed || g.Resource != key.Resource || g.Principal != key.Principal {
				return false
			}
			if !strings.HasPrefix(name, g.Name) {
				next = commonPrefix(name, g.Name)
				return false
			}
			visit(g)
			return true
		})
		key.Name = next
	}
}

func commonPrefix(a, b string) string {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return a[:n]
}

// copyAt returns a set that may be changed without affecting s.
func (s *ACLs) copyAt(index uint64) *ACLs {
	next, grants, patterns := *s, *grantsIn(s.grants), *grantsIn(s.patterns) // Copy also writes to its receiver.
	next.Revision, next.grants, next.patterns = index, grants.Copy(), patterns.Copy()
	return &next
}

func (s *ACLs) add(acl ACL) error {
	grant := s.grantOf(acl)
	if grant.find(acl.Rule) >= 0 {
		return fmt.Errorf("an ACL of %.100q on %.100q is added twice", acl.Principal, acl.Name)
	}
	if len(grant.rules) == 0 {
		s.countHolders(acl.Pattern, +1)
	}
	hosts, _ := acl.Hosts()
	grant.rules = slices.Concat(grant.rules, []parsedRule{{acl.Rule, hosts}})
	grantsIn(s.grants).Set(grant)
	s.Count, s.TextBytes = s.Count+1, s.TextBytes+acl.TextBytes()
	return nil
}

func (s *ACLs) remove(acl ACL) error {
	grant := s.grantOf(acl)
	i := grant.find(acl.Rule)
	if i < 0 {
		return fmt.Errorf("an ACL of %.100q on %.100q is removed, but is not there", acl.Principal, acl.Name)
	}
	if grant.rules = slices.Concat(grant.rules[:i], grant.rules[i+1:]); len(grant.rules) > 0 {
		grantsIn(s.grants).Set(grant)
	} else {
		grantsIn(s.grants).Delete(grant)
		s.countHolders(acl.Pattern, -1)
	}
	s.Count, s.TextBytes = s.Count-1, s.TextBytes-acl.TextBytes()
	return nil
}

func (s *ACLs) countHolders(p Pattern, change int) {
	entry, _ := grantsIn(s.patterns).Get(Grant{Pattern: p})
	if entry = (Grant{Pattern: p, holders: entry.holders + change}); entry.holders > 0 {
		grantsIn(s.patterns).Set(entry)
	} else {
		grantsIn(s.patterns).Delete(entry)
	}
}
