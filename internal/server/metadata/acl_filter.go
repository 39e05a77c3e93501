package metadata

import (
	"iter"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// ACLFilter chooses ACLs. A field that is nil or ANY passes all, and any other only its own value: to a filter,
// wildcards are plain text. But the type MATCH passes every pattern that covers the resource with that Name.
type ACLFilter struct {
	Resource              kmsg.ACLResourceType
	Type                  kmsg.ACLResourcePatternType
	Name, Principal, Host *string
	Operation             kmsg.ACLOperation
	Permission            kmsg.ACLPermissionType
}

// Check returns INVALID_REQUEST if the filter has a value that means nothing.
func (f ACLFilter) Check() error {
	switch {
	case f.Resource < kmsg.ACLResourceTypeAny || f.Resource > kmsg.ACLResourceTypeUser:
		return invalid("the filter has the unknown resource type %d", f.Resource)
	case f.Type < kmsg.ACLResourcePatternTypeAny || f.Type > prefixed:
		return invalid("the filter has the unknown pattern type %d", f.Type)
	case f.Operation < kmsg.ACLOperationAny || f.Operation > TwoPhaseCommit:
		return invalid("the filter has the unknown operation %d", f.Operation)
	case f.Permission < kmsg.ACLPermissionTypeAny || f.Permission > kmsg.ACLPermissionTypeAllow:
		return invalid("the filter has the unknown permission %d", f.Permission)
	}
	return nil
}

// Narrow reports whether the filter names one principal and one pattern, so that it needs no search.
func (f ACLFilter) Narrow() bool {
	return f.Principal != nil && f.Name != nil && f.Resource != kmsg.ACLResourceTypeAny && (f.Type == literal || f.Type == prefixed)
}

func (f ACLFilter) passesPattern(p Pattern) bool {
	switch {
	case f.Resource != kmsg.ACLResourceTypeAny && f.Resource != p.Resource:
		return false
	case f.Type == kmsg.ACLResourcePatternTypeMatch:
		return f.Name == nil || p.Covers(*f.Name)
	}
	return (f.Type == kmsg.ACLResourcePatternTypeAny || f.Type == p.Type) && passes(f.Name, p.Name)
}

func (f ACLFilter) passesRule(r Rule) bool {
	return passes(f.Host, r.Host) &&
		(f.Operation == kmsg.ACLOperationAny || f.Operation == r.Operation) &&
		(f.Permission == kmsg.ACLPermissionTypeAny || f.Permission == r.Permission)
}

func passes(wanted *string, text string) bool { return wanted == nil || *wanted == text }

// Matching yields the ACLs that pass a filter, in order of principal and pattern, and then of age.
func (s *ACLs) Matching(f ACLFilter) iter.Seq[ACL] {
	var first Grant
	if f.Principal != nil {
		first.Principal = *f.Principal
	}
	narrow := f.Narrow()
	if narrow {
		first.Pattern = Pattern{f.Resource, f.Type, *f.Name}
	}
	return func(yield func(ACL) bool) {
		grantsIn(s.grants).Ascend(first, func(g Grant) bool {
			if !passes(f.Principal, g.Principal) {
				return false
			}
			if !f.passesPattern(g.Pattern) {
				return !narrow
			}
			for _, r := range g.rules {
				if f.passesRule(r.Rule) && !yield(ACL{g.Pattern, g.Principal, r.Rule}) {
					return false
				}
			}
			return true
		})
	}
}

// All yields every ACL, in the order of [ACLs.Matching].
func (s *ACLs) All() iter.Seq[ACL] {
	return s.Matching(ACLFilter{
		Resource: kmsg.ACLResourceTypeAny, Type: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, Permission: kmsg.ACLPermissionTypeAny,
	})
}
