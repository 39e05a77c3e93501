package api

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/auth"
	"github.com/klamm-io/klamm/internal/server/controller"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

var errNoAuthorizer = wire.Errorf(kerr.SecurityDisabled,
	"ACLs are off; start every node with authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer")

func (c *Call) permitACLs() error {
	if !c.server.config.ACLs.Enabled {
		return errNoAuthorizer
	}
	return c.permit(auth.Cluster)
}

// In version 0 of all three requests, kmsg fills in the pattern type as literal, which is all that its clients know.

func (s *Server) createACLs(c *Call, req *kmsg.CreateACLsRequest) kmsg.Response {
	acls, errs, refusal := make([]metadata.ACL, len(req.Creations)), make([]error, len(req.Creations)), c.permitACLs()
	for i, asked := range req.Creations {
		errs[i], acls[i] = refusal, metadata.ACL{
			Pattern:   metadata.Pattern{Resource: asked.ResourceType, Type: asked.ResourcePatternType, Name: asked.ResourceName},
			Principal: asked.Principal,
			Rule:      metadata.Rule{Host: asked.Host, Operation: asked.Operation, Permission: asked.PermissionType},
		}
	}
	outcomes := askController(c, 0, acls, errs, func(ctx context.Context, acls []metadata.ACL) ([]error, error) {
		reply, err := s.controller.CreateACLs(ctx, controller.CreateACLsRequest{ACLs: acls})
		return reply.Errs, err
	})
	resp := kmsg.NewPtrCreateACLsResponse()
	var created []metadata.ACL
	for i, outcome := range outcomes {
		err := cmp.Or(errs[i], outcome)
		resp.Results = append(resp.Results, kmsg.CreateACLsResponseResult{ErrorCode: codeFor(err), ErrorMessage: messageFor(err)})
		if err == nil {
			created = append(created, acls[i])
		}
	}
	c.logACLs("created ACLs", created)
	return resp
}

// logACLs tells the operator who changed what.
func (c *Call) logACLs(message string, acls []metadata.ACL) {
	const maxListed = 10
	if len(acls) > 0 {
		c.server.logger.Info(message, "by", c.Principal, "host", c.remote, "count", len(acls),
			"first", convertAll(acls[:min(len(acls), maxListed)], metadata.ACL.String))
	}
}

func (s *Server) describeACLs(c *Call, req *kmsg.DescribeACLsRequest) kmsg.Response {
	filter := metadata.ACLFilter{
		Resource: req.ResourceType, Type: req.ResourcePatternType, Name: req.ResourceName,
		Principal: req.Principal, Host: req.Host, Operation: req.Operation, Permission: req.PermissionType,
	}
	if err := cmp.Or(c.permitACLs(), filter.Check()); err != nil {
		return &kmsg.DescribeACLsResponse{ErrorCode: codeFor(err), ErrorMessage: messageFor(err)}
	}
	resp, places := kmsg.NewPtrDescribeACLsResponse(), map[metadata.Pattern]int{}
	for acl := range s.image().ACLs().Matching(filter) {
		place, seen := places[acl.Pattern]
		if !seen {
			place = len(resp.Resources)
			places[acl.Pattern] = place
			resp.Resources = append(resp.Resources,
				kmsg.DescribeACLsResponseResource{ResourceType: acl.Resource, ResourcePatternType: acl.Type, ResourceName: acl.Name})
		}
		resource := &resp.Resources[place]
		resource.ACLs = append(resource.ACLs, kmsg.DescribeACLsResponseResourceACL{
			Principal: acl.Principal, Host: acl.Host, Operation: acl.Operation, PermissionType: acl.Permission,
		})
	}
	return resp
}

func (s *Server) deleteACLs(c *Call, req *kmsg.DeleteACLsRequest) kmsg.Response {
	filters, errs, refusal := make([]metadata.ACLFilter, len(req.Filters)), make([]error, len(req.Filters)), c.permitACLs()
	for i, asked := range req.Filters {
		filters[i] = metadata.ACLFilter{
			Resource: asked.ResourceType, Type: asked.ResourcePatternType, Name: asked.ResourceName,
			Principal: asked.Principal, Host: asked.Host, Operation: asked.Operation, Permission: asked.PermissionType,
		}
		errs[i] = cmp.Or(refusal, filters[i].Check())
	}
	matches := askController(c, 0, filters, errs, func(ctx context.Context, filters []metadata.ACLFilter) ([][]metadata.ACL, error) {
		reply, err := s.controller.DeleteACLs(ctx, controller.DeleteACLsRequest{Filters: filters})
		return reply.Matches, err
	})
	resp := kmsg.NewPtrDeleteACLsResponse()
	var deleted []metadata.ACL
	for i, acls := range matches {
		resp.Results = append(resp.Results, kmsg.DeleteACLsResponseResult{
			ErrorCode: codeFor(errs[i]), ErrorMessage: messageFor(errs[i]), MatchingACLs: convertAll(acls, deletedACL),
		})
		deleted = append(deleted, acls...)
	}
	deleted, _ = distinct(deleted, func(acl metadata.ACL) metadata.ACL { return acl })
	c.logACLs("deleted ACLs", deleted)
	return resp
}

func deletedACL(acl metadata.ACL) kmsg.DeleteACLsResponseResultMatchingACL {
	return kmsg.DeleteACLsResponseResultMatchingACL{
		ResourceType: acl.Resource, ResourcePatternType: acl.Type, ResourceName: acl.Name,
		Principal: acl.Principal, Host: acl.Host, Operation: acl.Operation, PermissionType: acl.Permission,
	}
}
