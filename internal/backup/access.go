package backup

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"

	"github.com/klamm-io/klamm/client"
)

// aclsPerRequest keeps a request within a broker's limit, however long the names are.
const aclsPerRequest = 250

// acl is a [client.ACL] as the manifest has it.
type acl struct {
	Principal  text                `json:"principal"`
	Host       text                `json:"host"`
	Permission client.Permission   `json:"permission"`
	Operation  client.Operation    `json:"operation"`
	Resource   client.ResourceType `json:"resource"`
	Name       text                `json:"name"`
	Prefix     bool                `json:"prefix,omitempty"`
}

func savedACL(a client.ACL) acl {
	return acl{text(a.Principal), text(a.Host), a.Permission, a.Operation, a.Resource.Type, text(a.Resource.Name), a.Resource.Prefix}
}

func (a acl) live() client.ACL {
	return client.ACL{
		Principal: string(a.Principal), Host: string(a.Host), Permission: a.Permission, Operation: a.Operation,
		Resource: client.Resource{Type: a.Resource, Name: string(a.Name), Prefix: a.Prefix},
	}
}

// quota is a [client.Quota] as the manifest has it.
type quota struct {
	User     text                        `json:"user,omitempty"`
	ClientID text                        `json:"clientId,omitempty"`
	IP       string                      `json:"ip,omitempty"`
	Limits   map[client.QuotaKey]float64 `json:"limits"`
}

func (q quota) entity() client.QuotaEntity {
	return client.QuotaEntity{User: string(q.User), ClientID: string(q.ClientID), IP: q.IP}
}

// readACLs also warns of what they hide from the caller.
func (b *backup) readACLs(ctx context.Context) error {
	acls, err := b.Admin.ListACLs(ctx, client.ACLFilter{})
	switch {
	case errors.Is(err, client.ErrACLsDisabled):
		return nil
	case errors.Is(err, client.ErrClusterAuthorization):
		b.warnings.add("this principal may not describe the cluster, so the backup lacks the ACLs and whatever they hide from it: " +
			"topics, groups, and transactional ids, whose last transactions may then be partial; take it as a super user")
		return nil
	case err != nil:
		return err
	}
	if !b.NoACLs && len(b.Topics) == 0 {
		for _, a := range acls {
			b.manifest.ACLs = append(b.manifest.ACLs, savedACL(a))
		}
	}
	return errors.Join(b.warnOfHiddenTopics(ctx, acls), b.warnOfHiddenTransactions(ctx, acls))
}

func (b *backup) warnOfHiddenTopics(ctx context.Context, acls []client.ACL) error {
	if len(b.Topics) > 0 {
		return nil
	}
	hidden, err := hidesAny(ctx, acls, client.ResourceTopic, b.Admin.DescribeTopics, client.ErrTopicAuthorization)
	if hidden {
		b.warnings.add("this principal may not describe every topic, and the backup lacks any that are hidden from it; take it as a super user")
	}
	return err
}

func (b *backup) warnOfHiddenTransactions(ctx context.Context, acls []client.ACL) error {
	// To ask about an id would create this topic.
	if _, err := b.Admin.DescribeTopic(ctx, transactionsTopic); errors.Is(err, client.ErrUnknownTopic) {
		return nil
	}
	hidden, err := hidesAny(ctx, acls, client.ResourceTransactionalID, b.Admin.DescribeTransactions, client.ErrTransactionalIDAuthorization)
	if hidden {
		b.warnings.add("this principal may not describe every transactional id, so the backup may have only a part of " +
			"the last transaction of any that is hidden from it; take it as a super user")
	}
	return err
}

// hidesAny reports whether the caller may not describe some name of a type. A list leaves those out in silence, and
// no call tells a client who it is. But names differ only by the ACLs that cover them, so it asks about one name for
// each ACL, and one that only "*" covers.
func hidesAny[T any](ctx context.Context, acls []client.ACL, kind client.ResourceType,
	describe func(context.Context, ...string) ([]T, error), denial error,
) (bool, error) {
	unused := rand.Text()
	names := []string{unused}
	for _, a := range acls {
		if r := a.Resource; r.Type == kind && r.Prefix {
			names = append(names, r.Name+unused)
		} else if r.Type == kind && r.Name != "*" {
			names = append(names, r.Name)
		}
	}
	for some := range slices.Chunk(slices.Compact(names), topicsPerRequest) {
		// Most of the names do not exist. A failure that matters comes again when the backup reads what does.
		_, err := describe(ctx, some...)
		if partial, ok := errors.AsType[*client.PartialError[string]](err); ok {
			for _, failure := range partial.Failed {
				if errors.Is(failure, denial) {
					return true, nil
				}
			}
		}
	}
	return false, context.Cause(ctx)
}

func (b *backup) readQuotas(ctx context.Context) error {
	if b.NoQuotas || len(b.Topics) > 0 {
		return nil
	}
	quotas, err := b.Admin.DescribeQuotas(ctx, client.QuotaEntity{})
	if errors.Is(err, client.ErrClusterAuthorization) {
		b.warnings.add("the backup lacks the quotas, which need DescribeConfigs on the cluster")
		return nil
	}
	for _, q := range quotas {
		if e := q.Entity; e == (client.QuotaEntity{}) {
			b.warnings.add("the backup lacks a quota that names no user, client id or address")
		} else {
			b.manifest.Quotas = append(b.manifest.Quotas, quota{text(e.User), text(e.ClientID), e.IP, q.Limits})
		}
	}
	return err
}

// readUsers keeps the users' names, so that a restore can say who is missing.
func (b *backup) readUsers(ctx context.Context) error {
	if len(b.Topics) > 0 {
		return nil
	}
	users, err := b.Admin.ListUsers(ctx)
	if errors.Is(err, client.ErrClusterAuthorization) {
		b.warnings.add("the backup lacks the SCRAM users, if there are any: no cluster gives out their passwords")
		return nil
	}
	for _, u := range users {
		b.manifest.Users = append(b.manifest.Users, text(u.Name))
	}
	if len(users) > 0 {
		b.warnings.add("the backup has only the names of the SCRAM users: no cluster gives out their passwords")
	}
	if errors.Is(err, client.ErrUnsupportedVersion) { // Kafka without ZooKeeper had none before 3.5.
		return nil
	}
	return err
}
