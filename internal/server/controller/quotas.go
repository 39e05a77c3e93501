package controller

import (
	"context"
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

// Every node holds all quotas in memory.
const (
	maxQuotaEntities  = 50_000
	maxQuotaNameBytes = 1024
)

// AlterQuotasRequest asks for changes to quotas or, with ValidateOnly, whether they could be made.
type AlterQuotasRequest struct {
	Changes      []QuotaChange
	ValidateOnly bool
}

// QuotaChange is made whole or not at all.
type QuotaChange struct {
	Entity metadata.QuotaEntity
	Ops    []QuotaOp
}

// QuotaOp sets or removes one quota.
type QuotaOp struct {
	Key       string
	ValueBits uint64 // From [math.Float64bits].
	Remove    bool
}

// AlterQuotas makes each change that is valid.
func (c *Controller) AlterQuotas(ctx context.Context, req AlterQuotasRequest) (Outcomes, error) {
	return answer(ctx, c, func(d *draft) (Outcomes, error) { return d.alterQuotas(req), d.checkSize() })
}

func (d *draft) alterQuotas(req AlterQuotasRequest) Outcomes {
	editor := quotaEditor{quotas: d.image.Quotas()}
	mentions := countBy(req.Changes, func(c QuotaChange) metadata.QuotaEntity { return c.Entity })
	errs := make([]error, len(req.Changes))
	for i, change := range req.Changes {
		if mentions[change.Entity] > 1 {
			errs[i] = ErrNamedTwice
		} else if record, err := editor.alter(change); err != nil {
			errs[i] = err
		} else if record != nil && !req.ValidateOnly {
			d.add(record)
		}
	}
	return Outcomes{errs}
}

// quotaEditor makes the changes of one request.
type quotaEditor struct {
	quotas *metadata.Quotas
	added  int // The entities that had no quotas before.
}

// alter returns no record if the quotas would stay as they are.
func (e *quotaEditor) alter(change QuotaChange) (metadata.Record, error) {
	if err := checkQuotaEntity(change.Entity); err != nil {
		return nil, err
	}
	current := e.quotas.Of(change.Entity)
	values, err := change.applyTo(current)
	if err != nil || values == current {
		return nil, err
	}
	if current == (metadata.QuotaValues{}) {
		if e.quotas.Len()+e.added >= maxQuotaEntities {
			return nil, wire.Errorf(kerr.PolicyViolation,
				"%d entities have quotas, which is the limit; remove some, or set a default in their place", maxQuotaEntities)
		}
		e.added++
	}
	return &metadata.QuotaRecord{Entity: change.Entity, Values: values}, nil
}

func checkQuotaEntity(entity metadata.QuotaEntity) error {
	user, client, ip := entity[metadata.QuotaUser], entity[metadata.QuotaClientID], entity[metadata.QuotaIP]
	switch {
	case entity == metadata.QuotaEntity{}:
		return wire.Errorf(kerr.InvalidRequest, "the entity is empty; name a user, a client-id or an ip")
	case ip.Present && (user.Present || client.Present):
		return wire.Errorf(kerr.InvalidRequest, "an ip cannot be combined with a user or a client-id; give each its own quotas")
	case max(len(user.Name), len(client.Name), len(ip.Name)) > maxQuotaNameBytes:
		return wire.Errorf(kerr.InvalidRequest, "a name that has quotas may be at most %d bytes long", maxQuotaNameBytes)
	}
	if _, err := netip.ParseAddr(ip.Name); ip.Name != "" && err != nil {
		return wire.Errorf(kerr.InvalidRequest, "%.200q is not an IP address; give an address, not the name of a host", ip.Name)
	}
	return nil
}

func (c QuotaChange) applyTo(values metadata.QuotaValues) (metadata.QuotaValues, error) {
	mentions := countBy(c.Ops, func(op QuotaOp) string { return op.Key })
	allowed := metadata.QuotaKeyNames[:metadata.ConnectionCreationRate]
	if c.Entity[metadata.QuotaIP].Present {
		allowed = metadata.QuotaKeyNames[metadata.ConnectionCreationRate:]
	}
	for _, op := range c.Ops {
		key, known := metadata.QuotaKey(slices.Index(metadata.QuotaKeyNames[:], op.Key)), slices.Contains(allowed, op.Key)
		switch {
		case mentions[op.Key] > 1:
			return values, wire.Errorf(kerr.InvalidRequest, "the quota %.200q is given more than once; give it just once", op.Key)
		case op.Remove && !known: // As in Kafka, what is not there may be removed.
		case op.Remove:
			values[key] = 0
		case !known:
			return values, wire.Errorf(kerr.InvalidRequest,
				"%.200q is not a quota of this entity, which may have: %s", op.Key, strings.Join(allowed, ", "))
		default:
			values[key] = math.Float64frombits(op.ValueBits)
			if err := checkQuotaValue(key, values[key]); err != nil {
				return values, err
			}
		}
	}
	return values, nil
}

// wholeQuotas holds the largest value of each quota that must be a whole number.
var wholeQuotas = metadata.QuotaValues{
	metadata.ProducerByteRate: math.MaxInt64, metadata.ConsumerByteRate: math.MaxInt64, metadata.ConnectionCreationRate: math.MaxInt32,
}

func checkQuotaValue(key metadata.QuotaKey, value float64) error {
	const tolerance = 1e-6 // Kafka's, for a whole number that was computed.
	switch largest := wholeQuotas[key]; {
	case math.IsNaN(value) || math.IsInf(value, 0) || value <= 0:
		return wire.Errorf(kerr.InvalidRequest, "%s is %v; it must be a finite number above 0, or be removed for no limit", key, value)
	case largest > 0 && (value > largest || value < 1 || math.Mod(value, 1) > tolerance):
		return wire.Errorf(kerr.InvalidRequest, "%s is %v; it must be a whole number from 1 to %.0f", key, value, largest)
	}
	return nil
}
