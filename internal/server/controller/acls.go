package controller

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

// Every node holds all ACLs in memory, and a decision reads all that have the client's principal and a fitting pattern.
const (
	maxACLs          = 250_000
	maxACLTextBytes  = 32 << 20 // Of all ACLs together.
	maxACLFieldBytes = 1024     // Of a resource name, a principal or a host.
	maxACLsAlike     = 1000     // With one principal and one pattern.
)

// No other decision is made while a request's filters run.
const (
	maxDeletedACLs  = 10_000     // As in Kafka.
	maxSearchedACLs = 25_000_000 // The filters that need a search, times the ACLs that there are.
)

// CreateACLsRequest asks for ACLs. One that exists already is no error.
type CreateACLsRequest struct{ ACLs []metadata.ACL }

// DeleteACLsRequest asks to remove the ACLs that pass any of the filters, which must have passed their Check.
type DeleteACLsRequest struct{ Filters []metadata.ACLFilter }

// DeleteACLsReply lists the ACLs that passed each filter, in order.
type DeleteACLsReply struct{ Matches [][]metadata.ACL }

// CreateACLs adds those of the ACLs that are valid and within the limits.
func (c *Controller) CreateACLs(ctx context.Context, req CreateACLsRequest) (Outcomes, error) {
	adder, err := answer(ctx, c, func(d *draft) (*aclAdder, error) {
		adder := newACLAdder(d)
		for _, acl := range req.ACLs {
			adder.errs = append(adder.errs, adder.add(acl))
		}
		return adder, nil
	})
	if err != nil {
		return Outcomes{}, err
	}
	for acl := range adder.added {
		if _, ok := acl.Hosts(); !ok && acl.Host != metadata.Wildcard {
			c.logger.Warn("a new ACL applies to no client, because its host is not an IP address, a CIDR range or *",
				"host", acl.Host, "principal", acl.Principal, "name", acl.Name)
			break
		}
	}
	return Outcomes{Errs: adder.errs}, nil
}

// aclAdder makes the ACLs of one request.
type aclAdder struct {
	draft     *draft
	errs      []error
	added     map[metadata.ACL]bool
	alike     map[metadata.ACL]int // How many were added, by principal and pattern.
	textBytes int
}

func newACLAdder(d *draft) *aclAdder {
	return &aclAdder{draft: d, added: map[metadata.ACL]bool{}, alike: map[metadata.ACL]int{}}
}

func (a *aclAdder) add(acl metadata.ACL) error {
	if err := acl.Check(); err != nil {
		return err
	}
	existing, kin := a.draft.image.ACLs(), metadata.ACL{Pattern: acl.Pattern, Principal: acl.Principal}
	switch exists, alike := existing.Has(acl); {
	case exists || a.added[acl]:
		return nil
	case max(len(acl.Name), len(acl.Principal), len(acl.Host)) > maxACLFieldBytes:
		return wire.Errorf(kerr.InvalidRequest, "an ACL's resource name, principal and host may each have at most %d bytes", maxACLFieldBytes)
	case alike+a.alike[kin] >= maxACLsAlike:
		return wire.Errorf(kerr.PolicyViolation,
			"%.100q has %d ACLs on %.100q, which is the limit; name hosts by CIDR ranges", acl.Principal, maxACLsAlike, acl.Name)
	case existing.Count+len(a.added) >= maxACLs || existing.TextBytes+a.textBytes+acl.TextBytes() > maxACLTextBytes:
		return wire.Errorf(kerr.PolicyViolation,
			"a cluster may have at most %d ACLs, with %d bytes of text; delete some, or use prefixed patterns", maxACLs, maxACLTextBytes)
	}
	a.added[acl] = true
	a.alike[kin]++
	a.textBytes += acl.TextBytes()
	a.draft.add(&metadata.ACLRecord{ACL: acl})
	return nil
}

// DeleteACLs removes all that the filters choose, or nothing.
func (c *Controller) DeleteACLs(ctx context.Context, req DeleteACLsRequest) (DeleteACLsReply, error) {
	return answer(ctx, c, func(d *draft) (DeleteACLsReply, error) { return d.deleteACLs(req.Filters) })
}

func (d *draft) deleteACLs(filters []metadata.ACLFilter) (DeleteACLsReply, error) {
	acls, reply := d.image.ACLs(), DeleteACLsReply{Matches: make([][]metadata.ACL, len(filters))}
	removed := map[metadata.ACL]bool{}
	searched, matched := 0, 0
	for i, filter := range filters {
		if !filter.Narrow() {
			if searched += acls.Count; searched > maxSearchedACLs {
				return reply, wire.Errorf(kerr.InvalidRequest,
					"nothing was deleted, because %d filters are too many for %d ACLs; send %d at a time", len(filters), acls.Count, maxSearchedACLs/acls.Count)
			}
		}
		for acl := range acls.Matching(filter) {
			if matched++; matched > maxDeletedACLs {
				return reply, wire.Errorf(kerr.InvalidRequest,
					"nothing was deleted, because the filters match over %d ACLs; delete them in parts, such as by principal", maxDeletedACLs)
			}
			reply.Matches[i] = append(reply.Matches[i], acl)
			if !removed[acl] {
				removed[acl] = true
				d.add(&metadata.ACLRecord{ACL: acl, Remove: true})
			}
		}
	}
	return reply, nil
}
