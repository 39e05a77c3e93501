package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
)

// QuotaEntity says whom a quota holds for: a user, a client id, both together, or an IP address.
// A field may be [QuotaDefault].
type QuotaEntity struct {
	// User is a principal's name, without "User:".
	User, ClientID, IP string
}

// QuotaDefault stands in a [QuotaEntity] for each user, client id or address that has no quota of its own.
const QuotaDefault = "<default>"

// String returns a form such as "user=alice,client-id=<default>".
func (e QuotaEntity) String() string {
	var parts []string
	for _, part := range e.parts() {
		parts = append(parts, part.Type+"="+*cmp.Or(part.Name, new(QuotaDefault)))
	}
	return strings.Join(parts, ",")
}

var quotaEntityTypes = [...]string{"user", "client-id", "ip"}

// fields are in the order of quotaEntityTypes.
func (e *QuotaEntity) fields() [len(quotaEntityTypes)]*string {
	return [...]*string{&e.User, &e.ClientID, &e.IP}
}

// parts returns the fields that are set. The default has no name.
func (e QuotaEntity) parts() (parts []kmsg.AlterClientQuotasRequestEntryEntity) {
	for i, name := range e.fields() {
		switch *name {
		case "":
		case QuotaDefault:
			parts = append(parts, kmsg.AlterClientQuotasRequestEntryEntity{Type: quotaEntityTypes[i]})
		default:
			parts = append(parts, kmsg.AlterClientQuotasRequestEntryEntity{Type: quotaEntityTypes[i], Name: name})
		}
	}
	return parts
}

// QuotaKey names something that a quota limits, on each broker by itself.
type QuotaKey string

// The keys. An IP address takes only QuotaConnectionRate, and other entities all but that.
const (
	QuotaProduceRate    QuotaKey = "producer_byte_rate"       // Bytes a second.
	QuotaFetchRate      QuotaKey = "consumer_byte_rate"       // Bytes a second.
	QuotaRequestPercent QuotaKey = "request_percentage"       // Of one thread's time.
	QuotaMutationRate   QuotaKey = "controller_mutation_rate" // Partitions created or deleted a second.
	QuotaConnectionRate QuotaKey = "connection_creation_rate" // Connections a second.
)

// Quota has the limits that are set for an entity.
type Quota struct {
	Entity QuotaEntity
	Limits map[QuotaKey]float64
}

// QuotaChange is a change to one limit. Make it with [SetQuota] or [RemoveQuota].
type QuotaChange struct {
	key    QuotaKey
	limit  float64
	remove bool
}

// SetQuota sets a limit.
func SetQuota(key QuotaKey, limit float64) QuotaChange { return QuotaChange{key: key, limit: limit} }

// RemoveQuota removes a limit, so that the nearest default holds, if there is one.
func RemoveQuota(key QuotaKey) QuotaChange { return QuotaChange{key: key, remove: true} }

// DescribeQuotas returns the quotas whose entities agree with each field of filter that is set, in order of entity.
// So the zero filter picks all, and a user picks its quotas with and without a client id.
func (a *Admin) DescribeQuotas(ctx context.Context, filter QuotaEntity) ([]Quota, error) {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	quotas, err := a.quotas(ctx, cluster.AnyBroker(), filter)
	if err != nil {
		return nil, fmt.Errorf("describe quotas: %w", err)
	}
	return quotas, nil
}

func (a *Admin) quotas(ctx context.Context, route cluster.Route, filter QuotaEntity) ([]Quota, error) {
	req := kmsg.NewPtrDescribeClientQuotasRequest()
	for _, part := range filter.parts() {
		component := kmsg.DescribeClientQuotasRequestComponent{EntityType: part.Type, Match: part.Name}
		if part.Name == nil {
			component.MatchType = kmsg.QuotasMatchTypeDefault
		}
		req.Components = append(req.Components, component)
	}
	resp, err := cluster.Call(ctx, a.cluster, route, req, func(r *kmsg.DescribeClientQuotasResponse) error {
		return cluster.Refusal(r.ErrorCode, r.ErrorMessage)
	})
	if err != nil {
		return nil, err
	}
	var quotas []Quota
	for _, entry := range resp.Entries {
		quotas = append(quotas, quotaOf(entry))
	}
	slices.SortFunc(quotas, func(x, y Quota) int {
		return cmp.Or(cmp.Compare(x.Entity.IP, y.Entity.IP), cmp.Compare(x.Entity.User, y.Entity.User), cmp.Compare(x.Entity.ClientID, y.Entity.ClientID))
	})
	return quotas, nil
}

func quotaOf(entry kmsg.DescribeClientQuotasResponseEntry) Quota {
	q := Quota{Limits: make(map[QuotaKey]float64, len(entry.Values))}
	for _, part := range entry.Entity {
		if i := slices.Index(quotaEntityTypes[:], part.Type); i >= 0 {
			*q.Entity.fields()[i] = *cmp.Or(part.Name, new(QuotaDefault))
		}
	}
	for _, v := range entry.Values {
		q.Limits[QuotaKey(v.Key)] = v.Value
	}
	return q
}

// AlterQuotas makes all the changes to an entity's limits or none, and waits until every broker that answers has them.
func (a *Admin) AlterQuotas(ctx context.Context, entity QuotaEntity, changes ...QuotaChange) error {
	if entity == (QuotaEntity{}) {
		return errors.New("alter quotas: name a user, a client id or an IP address, or use QuotaDefault for one")
	}
	if len(changes) == 0 {
		return nil
	}
	ctx, cancel := a.bound(ctx)
	defer cancel()
	entry := kmsg.AlterClientQuotasRequestEntry{Entity: entity.parts()}
	for _, c := range changes {
		entry.Ops = append(entry.Ops, kmsg.AlterClientQuotasRequestEntryOp{Key: string(c.key), Value: c.limit, Remove: c.remove})
	}
	req := &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{entry}}
	err := changeOnce(ctx, a, req, nil, func(r *kmsg.AlterClientQuotasResponse) error {
		if len(r.Entries) == 0 {
			return errLeftOut
		}
		return cluster.Refusal(r.Entries[0].ErrorCode, r.Entries[0].ErrorMessage)
	})
	if err != nil {
		return fmt.Errorf("alter the quotas of %q: %w", entity, err)
	}
	a.awaitSpread(ctx, "quotas", func(ctx context.Context, broker cluster.Route) (bool, error) {
		quotas, err := a.quotas(ctx, broker, entity)
		var limits map[QuotaKey]float64
		if len(quotas) > 0 && len(quotas[0].Entity.parts()) == len(entry.Entity) { // The entity comes before narrower ones.
			limits = quotas[0].Limits
		}
		return !slices.ContainsFunc(changes, func(c QuotaChange) bool { return limits[c.key] != c.limit }), err
	})
	return nil
}
