package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/klamm-io/klamm/client"
)

// chooseAccess drops the ACLs, quotas and users that were not asked for.
func (r *restore) chooseAccess(context.Context) error {
	m, some := r.manifest, len(r.Topics) > 0
	if some && !r.NoACLs && len(m.ACLs) > 0 {
		r.warnings.add(`the backup's ACLs are not restored with single topics; see who may use these with "klamm acl list"`)
	}
	if some || r.NoACLs {
		m.ACLs = nil
	}
	if some || r.NoQuotas {
		m.Quotas = nil
	}
	if some {
		m.Users = nil
	}
	return nil
}

// setACLs is the first change, so that no record is ever there without the ACLs that guard it.
func (r *restore) setACLs(ctx context.Context) error {
	var acls []client.ACL
	for _, a := range r.manifest.ACLs {
		acls = append(acls, a.live())
	}
	// Denials go first, so that a restore that is cut short has allowed nothing that they forbid.
	slices.SortStableFunc(acls, func(a, b client.ACL) int { return allows(a) - allows(b) })
	for some := range slices.Chunk(acls, aclsPerRequest) {
		if err := r.Admin.CreateACLs(ctx, some...); errors.Is(err, client.ErrACLsDisabled) {
			return fmt.Errorf("nothing was restored: the backup has ACLs, and this cluster would let anyone at its records; "+
				"give --no-acls if that is meant: %w", client.ErrACLsDisabled)
		} else if errors.Is(err, client.ErrClusterAuthorization) {
			return fmt.Errorf("the backup's ACLs need Alter on the cluster, or --no-acls: %w", client.ErrClusterAuthorization)
		} else if err != nil {
			return fmt.Errorf("%w; to do without an ACL, remove it from %s", err, manifestName)
		}
	}
	return nil
}

func allows(a client.ACL) int {
	if a.Permission == client.Denied {
		return 0
	}
	return 1
}

// setQuotas is the last change, so that they do not slow the restore. A limit that is set already is kept.
func (r *restore) setQuotas(ctx context.Context) error {
	if len(r.manifest.Quotas) == 0 {
		return nil
	}
	if err := r.addQuotas(ctx); err != nil {
		return fmt.Errorf("all but the quotas was restored, and --no-quotas leaves them out: %w", err)
	}
	return nil
}

func (r *restore) addQuotas(ctx context.Context) error {
	quotas, err := r.Admin.DescribeQuotas(ctx, client.QuotaEntity{})
	if err != nil {
		return err
	}
	present := map[client.QuotaEntity]map[client.QuotaKey]float64{}
	for _, q := range quotas {
		present[q.Entity] = q.Limits
	}
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(groupsAtOnce)
	for _, q := range r.manifest.Quotas {
		var changes []client.QuotaChange
		for key, limit := range q.Limits {
			if _, kept := present[q.entity()][key]; !kept {
				changes = append(changes, client.SetQuota(key, limit))
			}
		}
		calls.Go(func() error { return r.Admin.AlterQuotas(ctx, q.entity(), changes...) })
	}
	return calls.Wait()
}

func (r *restore) warnOfMissingUsers(ctx context.Context) error {
	if len(r.manifest.Users) == 0 {
		return nil
	}
	users, _ := r.Admin.ListUsers(ctx) // If they cannot be listed, any of them may be missing.
	present := map[text]bool{}
	for _, u := range users {
		present[text(u.Name)] = true
	}
	missing := slices.DeleteFunc(slices.Clone(r.manifest.Users), func(name text) bool { return present[name] })
	if len(missing) == 0 {
		return nil
	}
	const shown = 10
	names := fmt.Sprintf("%q", missing[:min(len(missing), shown)])
	if len(missing) > shown {
		names += fmt.Sprintf(" and %d more that %s lists", len(missing)-shown, manifestName)
	}
	r.warnings.add(`a backup has no passwords, so add these users again with "klamm user add": ` + names)
	return nil
}
