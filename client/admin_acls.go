package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/transport"
)

// CreateACLs adds ACLs, such as those from [Allow] and [Deny], and waits until every broker that answers enforces them.
// To add one that exists changes nothing. A [PartialError] has the failures by [ACL.String].
func (a *Admin) CreateACLs(ctx context.Context, acls ...ACL) error {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	creations, names := map[string]kmsg.CreateACLsRequestCreation{}, []string(nil)
	for _, acl := range acls {
		creation, err := acl.creation()
		if err != nil {
			return fmt.Errorf("create ACL %q: %w", acl, err)
		}
		creations[acl.String()], names = creation, append(names, acl.String())
	}
	done, failed := a.change(ctx, names, controllerChange{
		send: func(open []string, _ bool, out *outcomes[string, struct{}]) error {
			req := &kmsg.CreateACLsRequest{Creations: inOrder(open, creations)}
			resp, err := askController[*kmsg.CreateACLsResponse](ctx, a, transport.Request{Request: req, Min: firstPatternVersion})
			if err != nil {
				return err
			}
			for i, result := range resp.Results[:min(len(open), len(resp.Results))] {
				out.set(open[i], struct{}{}, cluster.Refusal(result.ErrorCode, result.ErrorMessage))
			}
			return nil
		},
	}, nil)
	var created []ACL
	for _, c := range inOrder(done, creations) {
		created = append(created, aclOf(c))
	}
	a.awaitACLs(ctx, created, true)
	return partial("create ACL", failed)
}

// firstPatternVersion is the first of each ACL request that tells a prefix from a name (KIP-290).
const firstPatternVersion = 1

// ListACLs returns the ACLs that a filter picks, in order of resource and then of principal. The zero filter picks all.
func (a *Admin) ListACLs(ctx context.Context, filter ACLFilter) ([]ACL, error) {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	acls, err := a.listACLs(ctx, cluster.AnyBroker(), filter)
	if err != nil {
		return nil, fmt.Errorf("list ACLs: %w", err)
	}
	return acls, nil
}

func (a *Admin) listACLs(ctx context.Context, route cluster.Route, filter ACLFilter) ([]ACL, error) {
	f, err := filter.request()
	if err != nil {
		return nil, err
	}
	req := &kmsg.DescribeACLsRequest{
		ResourceType: f.ResourceType, ResourceName: f.ResourceName, ResourcePatternType: f.ResourcePatternType,
		Principal: f.Principal, Host: f.Host, Operation: f.Operation, PermissionType: f.PermissionType,
	}
	resp, err := cluster.Call(ctx, a.cluster, route, transport.Request{Request: req, Min: firstPatternVersion},
		func(r *kmsg.DescribeACLsResponse) error { return cluster.Refusal(r.ErrorCode, r.ErrorMessage) })
	if err != nil {
		return nil, err
	}
	var acls []ACL
	for _, r := range resp.Resources {
		for _, entry := range r.ACLs {
			acls = append(acls, aclOf(kmsg.CreateACLsRequestCreation{
				ResourceType: r.ResourceType, ResourceName: r.ResourceName, ResourcePatternType: r.ResourcePatternType,
				Principal: entry.Principal, Host: entry.Host, Operation: entry.Operation, PermissionType: entry.PermissionType,
			}))
		}
	}
	slices.SortFunc(acls, ACL.compare)
	return acls, nil
}

// DeleteACLs deletes the ACLs that any of the filters picks, and waits until every broker that answers has dropped them.
// It returns them as [Admin.ListACLs] would, even with an error, but for any that an attempt whose reply was lost deleted.
//
// [ACL.Filter] picks a single ACL. The zero filter is refused, so that a slip cannot delete them all.
func (a *Admin) DeleteACLs(ctx context.Context, filters ...ACLFilter) ([]ACL, error) {
	if len(filters) == 0 {
		return nil, nil
	}
	ctx, cancel := a.bound(ctx)
	defer cancel()
	req := kmsg.NewPtrDeleteACLsRequest()
	for _, filter := range filters {
		f, err := filter.request()
		if filter == (ACLFilter{}) {
			err = errors.New("an empty filter would delete every ACL; set a field, or pass the Filter of each")
		}
		if err != nil {
			return nil, fmt.Errorf("delete ACLs: %w", err)
		}
		req.Filters = append(req.Filters, f)
	}
	var deleted []ACL
	err := changeOnce(ctx, a, transport.Request{Request: req, Min: firstPatternVersion}, nil, func(resp *kmsg.DeleteACLsResponse) error {
		acls, err := deletedACLs(resp, len(filters))
		deleted = append(deleted, acls...)
		return err
	})
	slices.SortFunc(deleted, ACL.compare)
	deleted = slices.Compact(deleted)
	a.awaitACLs(ctx, deleted, false)
	if err != nil {
		return deleted, fmt.Errorf("delete ACLs: %w", err)
	}
	return deleted, nil
}

// deletedACLs returns what a reply says is gone, and the first failure.
func deletedACLs(resp *kmsg.DeleteACLsResponse, filters int) (deleted []ACL, err error) {
	if len(resp.Results) < filters {
		err = errLeftOut
	}
	for _, result := range resp.Results {
		err = cmp.Or(err, cluster.Refusal(result.ErrorCode, result.ErrorMessage))
		for _, m := range result.MatchingACLs {
			if err = cmp.Or(err, cluster.Refusal(m.ErrorCode, m.ErrorMessage)); m.ErrorCode == 0 {
				deleted = append(deleted, aclOf(kmsg.CreateACLsRequestCreation{
					ResourceType: m.ResourceType, ResourceName: m.ResourceName, ResourcePatternType: m.ResourcePatternType,
					Principal: m.Principal, Host: m.Host, Operation: m.Operation, PermissionType: m.PermissionType,
				}))
			}
		}
	}
	return deleted, err
}

// awaitACLs waits until every broker has each of the ACLs, or has none of them.
func (a *Admin) awaitACLs(ctx context.Context, acls []ACL, present bool) {
	if len(acls) == 0 {
		return
	}
	filter := coveringFilter(acls)
	a.awaitSpread(ctx, "ACLs", func(ctx context.Context, broker cluster.Route) (bool, error) {
		listed, err := a.listACLs(ctx, broker, filter)
		return !slices.ContainsFunc(acls, func(acl ACL) bool {
			_, found := slices.BinarySearchFunc(listed, acl, ACL.compare)
			return found != present
		}), err
	})
}

// coveringFilter picks all the ACLs, and as few others as their principals and resources allow.
func coveringFilter(acls []ACL) ACLFilter {
	filter := ACLFilter{Principal: acls[0].Principal, ResourceName: acls[0].Resource.Name}
	for _, acl := range acls {
		if acl.Principal != filter.Principal {
			filter.Principal = ""
		}
		if acl.Resource.Name != filter.ResourceName {
			filter.ResourceName = ""
		}
	}
	return filter
}

func (f ACLFilter) request() (r kmsg.DeleteACLsRequestFilter, _ error) {
	var errs [4]error
	r.ResourceName, r.Principal, r.Host = orNull(f.ResourceName), orNull(f.Principal), orNull(f.Host)
	r.ResourceType, errs[0] = resourceTypes.code("resource type", f.ResourceType)
	r.ResourcePatternType, errs[1] = patterns.code("pattern", f.Pattern)
	r.Operation, errs[2] = operations.code("operation", f.Operation)
	r.PermissionType, errs[3] = permissions.code("permission", f.Permission)
	return r, cmp.Or(errs[:]...)
}

func (a ACL) creation() (kmsg.CreateACLsRequestCreation, error) {
	f, err := a.Filter().request()
	if a.Principal == "" || a.Permission == "" || a.Operation == "" || a.Resource.Type == "" || a.Resource.Name == "" {
		err = errors.New("it needs a principal, a permission, an operation, and a resource's type and name")
	}
	return kmsg.CreateACLsRequestCreation{
		ResourceType: f.ResourceType, ResourceName: a.Resource.Name, ResourcePatternType: f.ResourcePatternType,
		Principal: a.Principal, Host: *f.Host, Operation: f.Operation, PermissionType: f.PermissionType,
	}, err
}

func aclOf(c kmsg.CreateACLsRequestCreation) ACL {
	return ACL{
		Principal: c.Principal, Host: c.Host, Permission: permissions.name(c.PermissionType), Operation: operations.name(c.Operation),
		Resource: Resource{
			Type: resourceTypes.name(c.ResourceType), Name: c.ResourceName, Prefix: c.ResourcePatternType == kmsg.ACLResourcePatternTypePrefixed,
		},
	}
}
