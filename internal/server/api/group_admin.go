package api

import (
	"context"
	"errors"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/group"
)

const firstDescribeWithGroupNotFound = 6 // KIP-1043.

func itself(id string) string { return id }

func (s *Server) listGroups(c *Call, req *kmsg.ListGroupsRequest) kmsg.Response {
	c.Yield()
	c.enter(s.lanes.listing)
	summaries, err := s.groups.List(c.Context())
	resp := &kmsg.ListGroupsResponse{ErrorCode: codeFor(err)}
	seesAll := c.mayOnCluster(kmsg.ACLOperationDescribe)
	wantsState, wantsType := filterOf(req.StatesFilter), filterOf(req.TypesFilter)
	for _, g := range summaries {
		if wantsState(string(g.State)) && wantsType(string(g.Type)) && (seesAll || c.may(c.api.needs, g.Group)) {
			resp.Groups = append(resp.Groups, kmsg.ListGroupsResponseGroup{
				Group: g.Group, ProtocolType: g.ProtocolType, GroupState: string(g.State), GroupType: string(g.Type),
			})
		}
	}
	return resp
}

// filterOf returns a function that reports whether the list is empty or has a value, in any case.
func filterOf(list []string) func(value string) bool {
	wanted := make(map[string]bool, len(list))
	for _, value := range list {
		wanted[strings.ToLower(strings.TrimSpace(value))] = true
	}
	return func(value string) bool { return len(wanted) == 0 || wanted[strings.ToLower(value)] }
}

func (s *Server) describeGroups(c *Call, req *kmsg.DescribeGroupsRequest) kmsg.Response {
	ids, _ := distinct(req.Groups, itself)
	describe := func(ctx context.Context, i int) kmsg.DescribeGroupsResponseGroup {
		var description group.Description
		err := c.permit(ids[i])
		if err == nil {
			description, err = s.groups.Describe(ctx, ids[i])
		}
		if errors.Is(err, kerr.GroupIDNotFound) && req.Version < firstDescribeWithGroupNotFound {
			err = nil // Its state, Dead, says so.
		}
		reply := describedGroup(ids[i], description, err)
		if err == nil && req.IncludeAuthorizedOperations {
			reply.AuthorizedOperations = c.AuthorizedOperations(kmsg.ACLResourceTypeGroup, ids[i])
		}
		return reply
	}
	return &kmsg.DescribeGroupsResponse{Groups: askEach(c, len(ids), describe)}
}

func describedGroup(id string, d group.Description, err error) kmsg.DescribeGroupsResponseGroup {
	reply := kmsg.NewDescribeGroupsResponseGroup()
	reply.Group, reply.ErrorCode, reply.ErrorMessage = id, codeFor(err), messageFor(err)
	reply.State, reply.ProtocolType, reply.Protocol = string(d.State), d.ProtocolType, d.Protocol
	for _, m := range d.Members {
		reply.Members = append(reply.Members, kmsg.DescribeGroupsResponseGroupMember{
			MemberID: m.MemberID, InstanceID: m.InstanceID, ClientID: m.ClientID, ClientHost: m.ClientHost,
			ProtocolMetadata: m.Metadata, MemberAssignment: m.Assignment,
		})
	}
	return reply
}

func (s *Server) deleteGroups(c *Call, req *kmsg.DeleteGroupsRequest) kmsg.Response {
	ids, _ := distinct(req.Groups, itself)
	remove := func(ctx context.Context, i int) kmsg.DeleteGroupsResponseGroup {
		err := c.permit(ids[i])
		if err == nil {
			err = s.groups.Delete(ctx, ids[i], s.shares.DeleteGroup)
		}
		return kmsg.DeleteGroupsResponseGroup{Group: ids[i], ErrorCode: codeFor(err), ErrorMessage: messageFor(err)}
	}
	return &kmsg.DeleteGroupsResponse{Groups: askEach(c, len(ids), remove)}
}
