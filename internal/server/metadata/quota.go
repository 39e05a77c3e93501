package metadata

import (
	"cmp"
	"fmt"
	"iter"
	"math"
	"strconv"
	"strings"
)

// QuotaKey is what a quota limits. Its values are stored, so new ones go last.
type QuotaKey int

// The last is for addresses, and the others for users and client ids.
const (
	ProducerByteRate QuotaKey = iota
	ConsumerByteRate
	RequestPercentage
	ControllerMutationRate
	ConnectionCreationRate
)

// QuotaKeyNames holds Kafka's name for each [QuotaKey].
var QuotaKeyNames = [...]string{
	"producer_byte_rate", "consumer_byte_rate", "request_percentage", "controller_mutation_rate", "connection_creation_rate",
}

func (k QuotaKey) String() string { return QuotaKeyNames[k] }

// QuotaValues holds a quota for each [QuotaKey], or zero for none.
type QuotaValues [len(QuotaKeyNames)]float64

// The parts of a [QuotaEntity].
const (
	QuotaUser = iota
	QuotaClientID
	QuotaIP
)

// QuotaEntityTypes holds Kafka's name for each part of a [QuotaEntity].
var QuotaEntityTypes = [...]string{"user", "client-id", "ip"}

// QuotaEntity is whom quotas are for: a user, a client id, both, or an address (KIP-546).
type QuotaEntity [len(QuotaEntityTypes)]QuotaName

// QuotaName is one part of an entity. If it is Present with no Name, it is the default for every name.
type QuotaName struct {
	Present bool
	Name    string
}

// String returns a text such as `user="alice" client-id=<default>`, which differs for any two entities.
func (e QuotaEntity) String() string {
	var parts []string
	for i, part := range e {
		switch {
		case part.Name != "":
			parts = append(parts, QuotaEntityTypes[i]+"="+strconv.Quote(part.Name))
		case part.Present:
			parts = append(parts, QuotaEntityTypes[i]+"=<default>")
		}
	}
	return strings.Join(parts, " ")
}

// Quotas are all the quotas of a cluster.
type Quotas struct {
	byEntity table[*QuotaRecord]
}

var noQuotas = new(Quotas)

// Quotas returns the same pointer from one image to the next until a quota changes.
func (im *Image) Quotas() *Quotas { return cmp.Or(im.quotas, noQuotas) }

// Of returns the quotas that are set for exactly this entity.
func (q *Quotas) Of(entity QuotaEntity) QuotaValues {
	if r, ok := q.byEntity.get(entity.String()); ok {
		return r.Values
	}
	return QuotaValues{}
}

// Len returns the number of entities that have a quota.
func (q *Quotas) Len() int { return q.byEntity.len() }

// All yields the quotas of each entity that has any, in a fixed order.
func (q *Quotas) All() iter.Seq[*QuotaRecord] {
	return func(yield func(*QuotaRecord) bool) {
		q.byEntity.all(func(_ string, r *QuotaRecord) bool { return yield(r) })
	}
}

// QuotaRecord replaces all the quotas of an entity.
type QuotaRecord struct {
	Entity QuotaEntity
	Values QuotaValues
}

func (*QuotaRecord) kind() kind { return quotaV0 }

func (r *QuotaRecord) code(c *codec) {
	for i := range r.Entity {
		c.bool(&r.Entity[i].Present)
		c.string(&r.Entity[i].Name)
	}
	for i := range r.Values {
		bits := math.Float64bits(r.Values[i])
		if c.uint64(&bits); c.reading {
			if r.Values[i] = math.Float64frombits(bits); !(r.Values[i] >= 0 && r.Values[i] <= math.MaxFloat64) {
				c.fail()
			}
		}
	}
}

func (r *QuotaRecord) apply(d *draft) error {
	if r.Entity == (QuotaEntity{}) {
		return fmt.Errorf("the quotas %v are for nobody", r.Values)
	}
	next := *d.Quotas()
	next.byEntity.fork()
	if r.Values == (QuotaValues{}) {
		next.byEntity.delete(r.Entity.String())
	} else {
		next.byEntity.set(r.Entity.String(), r)
	}
	d.quotas = &next
	return nil
}
