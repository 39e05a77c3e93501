package api

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/netip"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/auth"
	"github.com/klamm-io/klamm/internal/server/controller"
	"github.com/klamm-io/klamm/internal/server/hosts"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

func (s *Server) alterClientQuotas(c *Call, req *kmsg.AlterClientQuotasRequest) kmsg.Response {
	asked, errs := distinct(req.Entries, entityAsGiven)
	denied := c.permit(auth.Cluster)
	changes := make([]controller.QuotaChange, len(asked))
	for i, entry := range asked {
		entity, err := quotaEntityOf(entry.Entity)
		changes[i].Entity, errs[i] = entity, cmp.Or(denied, errs[i], err)
		for _, op := range entry.Ops {
			changes[i].Ops = append(changes[i].Ops, controller.QuotaOp{Key: op.Key, ValueBits: math.Float64bits(op.Value), Remove: op.Remove})
		}
	}
	refusals := askController(c, 0, changes, errs, func(ctx context.Context, changes []controller.QuotaChange) ([]error, error) {
		reply, err := s.controller.AlterQuotas(ctx, controller.AlterQuotasRequest{Changes: changes, ValidateOnly: req.ValidateOnly})
		return reply.Errs, err
	})
	resp := kmsg.NewPtrAlterClientQuotasResponse()
	for i, entry := range asked {
		err := cmp.Or(errs[i], refusals[i])
		reply := kmsg.AlterClientQuotasResponseEntry{ErrorCode: codeFor(err), ErrorMessage: messageFor(err)}
		for _, part := range entry.Entity {
			reply.Entity = append(reply.Entity, kmsg.AlterClientQuotasResponseEntryEntity{Type: part.Type, Name: part.Name})
		}
		resp.Entries = append(resp.Entries, reply)
	}
	return resp
}

// entityAsGiven tells entities apart as a client does, valid or not.
func entityAsGiven(entry kmsg.AlterClientQuotasRequestEntry) string {
	var parts []string
	for _, part := range entry.Entity {
		text := fmt.Sprintf("%q", part.Type)
		if part.Name != nil {
			text += fmt.Sprintf("%q", *part.Name)
		}
		parts = append(parts, text)
	}
	slices.Sort(parts)
	return fmt.Sprint(parts)
}

func quotaEntityOf(given []kmsg.AlterClientQuotasRequestEntryEntity) (entity metadata.QuotaEntity, err error) {
	for _, part := range given {
		switch i := slices.Index(metadata.QuotaEntityTypes[:], part.Type); {
		case i < 0:
			return entity, errEntityType(kerr.InvalidRequest, part.Type)
		case entity[i].Present:
			return entity, wire.Errorf(kerr.InvalidRequest, "the entity has more than one %s; give each its own entry", part.Type)
		case part.Name != nil && *part.Name == "":
			return entity, wire.Errorf(kerr.InvalidRequest, "the %s is empty; give a name, or null for the default", part.Type)
		default:
			entity[i] = quotaName(i, part.Name)
		}
	}
	return entity, nil
}

func errEntityType(kind *kerr.Error, given string) error {
	return wire.Errorf(kind, "%.200q is not a type of entity; use user, client-id or ip", given)
}

// quotaName makes one part of an entity. A null name is the default.
func quotaName(part int, name *string) metadata.QuotaName {
	if name == nil {
		return metadata.QuotaName{Present: true}
	}
	if addr, err := netip.ParseAddr(*name); part == metadata.QuotaIP && err == nil {
		return metadata.QuotaName{Present: true, Name: hosts.Plain(addr).String()}
	}
	return metadata.QuotaName{Present: true, Name: *name}
}

func (s *Server) describeClientQuotas(c *Call, req *kmsg.DescribeClientQuotasRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeClientQuotasResponse()
	filter, err := quotaFilterOf(req)
	if err = cmp.Or(c.permit(auth.Cluster), err); err != nil {
		resp.ErrorCode, resp.ErrorMessage = codeFor(err), messageFor(err)
		return resp
	}
	resp.Entries = []kmsg.DescribeClientQuotasResponseEntry{} // Null goes only with an error.
	for r := range s.image().Quotas().All() {
		if filter.matches(r.Entity) {
			resp.Entries = append(resp.Entries, describeQuotas(r))
		}
	}
	return resp
}

func describeQuotas(r *metadata.QuotaRecord) (entry kmsg.DescribeClientQuotasResponseEntry) {
	for i, part := range r.Entity {
		if part.Present {
			entry.Entity = append(entry.Entity,
				kmsg.DescribeClientQuotasResponseEntryEntity{Type: metadata.QuotaEntityTypes[i], Name: nullable(part.Name)})
		}
	}
	for key, value := range r.Values {
		if value > 0 {
			entry.Values = append(entry.Values, kmsg.DescribeClientQuotasResponseEntryValue{Key: metadata.QuotaKeyNames[key], Value: value})
		}
	}
	return entry
}

// quotaFilter selects entities. Each part has a test, or nil if the request does not mention it.
type quotaFilter struct {
	tests  [len(metadata.QuotaEntityTypes)]func(name string) bool
	strict bool // An entity may have no part that is not mentioned.
}

func quotaFilterOf(req *kmsg.DescribeClientQuotasRequest) (f quotaFilter, err error) {
	f.strict = req.Strict
	for _, component := range req.Components {
		i := slices.Index(metadata.QuotaEntityTypes[:], component.EntityType)
		switch {
		case component.EntityType == "":
			return f, errEntityType(kerr.InvalidRequest, "")
		case i < 0:
			return f, errEntityType(kerr.UnsupportedVersion, component.EntityType)
		case f.tests[i] != nil:
			return f, wire.Errorf(kerr.InvalidRequest, "the filter has more than one %s; ask for each by itself", component.EntityType)
		}
		if f.tests[i], err = nameTest(i, component); err != nil {
			return f, err
		}
	}
	if f.tests[metadata.QuotaIP] != nil && len(req.Components) > 1 {
		return f, wire.Errorf(kerr.InvalidRequest, "an ip cannot be combined with a user or a client-id; ask for each by itself")
	}
	return f, nil
}

func nameTest(part int, component kmsg.DescribeClientQuotasRequestComponent) (func(string) bool, error) {
	switch kind := component.MatchType; {
	case kind < kmsg.QuotasMatchTypeExact || kind > kmsg.QuotasMatchTypeAny:
		return nil, wire.Errorf(kerr.InvalidRequest, "unknown match type %d; use 0 for a name, 1 for the default or 2 for any", kind)
	case (kind == kmsg.QuotasMatchTypeExact) != (component.Match != nil):
		return nil, wire.Errorf(kerr.InvalidRequest, "an exact match needs a name, and no other match may have one")
	case kind == kmsg.QuotasMatchTypeExact:
		want := quotaName(part, component.Match).Name
		return func(name string) bool { return name != "" && name == want }, nil
	case kind == kmsg.QuotasMatchTypeDefault:
		return func(name string) bool { return name == "" }, nil
	}
	return func(string) bool { return true }, nil
}

func (f *quotaFilter) matches(entity metadata.QuotaEntity) bool {
	for i, part := range entity {
		switch test := f.tests[i]; {
		case test == nil && f.strict && part.Present: // It has a part that was not asked for.
			return false
		case test != nil && (!part.Present || !test(part.Name)):
			return false
		}
	}
	return true
}
