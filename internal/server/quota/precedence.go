package quota

import "github.com/klamm-io/klamm/internal/server/metadata"

// clientKeys is the number of quotas that users and client ids can have.
const clientKeys = metadata.ConnectionCreationRate

// rule is the quota that applies to a client for one key. The zero rule is no limit.
type rule struct {
	rate   float64
	entity metadata.QuotaEntity // For which it was set.
	// sharers names those who share a bucket. It is entity with the client's own names in place of defaults, so a
	// default gives each name a bucket, and a part that the entity lacks makes no difference.
	sharers metadata.QuotaEntity
}

// rulesFor gives each key to the first of Kafka's eight levels that has it.
func rulesFor(quotas *metadata.Quotas, user, clientID string) (rules [clientKeys]rule) {
	for _, u := range levels(user) {
		for _, c := range levels(clientID) {
			entity := metadata.QuotaEntity{metadata.QuotaUser: u, metadata.QuotaClientID: c}
			sharers := metadata.QuotaEntity{metadata.QuotaUser: named(u, user), metadata.QuotaClientID: named(c, clientID)}
			values := quotas.Of(entity)
			for key := range rules {
				if rules[key].rate == 0 && values[key] > 0 {
					rules[key] = rule{values[key], entity, sharers}
				}
			}
		}
	}
	return rules
}

// levels lists the ways in which an entity may match a name, the closest first.
func levels(name string) [3]metadata.QuotaName {
	return [...]metadata.QuotaName{{Present: true, Name: name}, {Present: true}, {}}
}

func named(part metadata.QuotaName, name string) metadata.QuotaName {
	if part.Present {
		part.Name = name
	}
	return part
}
