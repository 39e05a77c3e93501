package api_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/nodetest"
)

func wantCodeOf(t *testing.T, what string, code int16, want error) {
	t.Helper()
	if got := kerr.ErrorForCode(code); got != want { //nolint:errorlint // Codes are not wrapped.
		t.Errorf("%s gave %v, want %v", what, got, want)
	}
}

// aclsNamed is a filter for the ACLs of any type with that name, or with nil for all.
func aclsNamed(name *string) kmsg.DeleteACLsRequestFilter {
	return kmsg.DeleteACLsRequestFilter{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny, ResourceName: name,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
}

func removeACLs(c *nodetest.Conn, version int16, filters ...kmsg.DeleteACLsRequestFilter) []kmsg.DeleteACLsResponseResult {
	return nodetest.Ask[*kmsg.DeleteACLsResponse](c, &kmsg.DeleteACLsRequest{Version: version, Filters: filters}).Results
}

// wantACLs checks the reply to DescribeAcls for all, written as "PATTERN:name=OPERATION,OPERATION" or as the error.
func wantACLs(t *testing.T, c *nodetest.Conn, version int16, want ...string) {
	t.Helper()
	resp := nodetest.Ask[*kmsg.DescribeACLsResponse](c, &kmsg.DescribeACLsRequest{
		Version: version, ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	})
	var got []string
	if resp.ErrorCode != 0 {
		got = append(got, kerr.TypedErrorForCode(resp.ErrorCode).Message)
	}
	for _, resource := range resp.Resources {
		var operations []string
		for _, acl := range resource.ACLs {
			operations = append(operations, acl.Operation.String())
		}
		got = append(got, fmt.Sprintf("%s:%s=%s", resource.ResourcePatternType, resource.ResourceName, strings.Join(operations, ",")))
	}
	if !slices.Equal(got, want) {
		t.Errorf("DescribeAcls v%d gave %q, want %q", version, got, want)
	}
}

func TestACLsAreCreatedDescribedAndDeletedAtEveryVersion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, withACLs)
		addACLs(t, m.Dial(), "allow alter topic a*")
		for version := range int16(4) {
			req := &kmsg.CreateACLsRequest{Version: version, Creations: creationsOf(t,
				"allow read topic t", "deny write topic t User:b", "allow read topic t", "allow read topic t nobody")}
			for i, result := range nodetest.Ask[*kmsg.CreateACLsResponse](m.Dial(), req).Results {
				wantCodeOf(t, "CreateAcls", result.ErrorCode, []error{nil, nil, nil, kerr.InvalidRequest}[i])
			}
			m.Crash(uint64(version))
			m.MustBoot()
			c := m.Dial()
			if version == 0 { // Its clients would take a prefix for a name.
				wantACLs(t, c, version, "LITERAL:t=READ,WRITE")
			} else {
				wantACLs(t, c, version, "LITERAL:t=READ,WRITE", "PREFIXED:a=ALTER")
			}
			results := removeACLs(c, version, aclsNamed(new("t")), kmsg.DeleteACLsRequestFilter{}, aclsNamed(new("t")))
			wantCodeOf(t, "an unknown filter", results[1].ErrorCode, kerr.InvalidRequest)
			if len(results[0].MatchingACLs) != 2 || len(results[2].MatchingACLs) != 2 {
				t.Errorf("DeleteAcls v%d gave %+v", version, results)
			}
			wantACLs(t, c, 3, "PREFIXED:a=ALTER")
		}
	})
}

func TestACLsCanBeChangedOnlyWithAnAuthorizerAndTheRight(t *testing.T) {
	wantUnchangeable := func(t *testing.T, c *nodetest.Conn, want error) {
		req := &kmsg.CreateACLsRequest{Version: 3, Creations: creationsOf(t, "allow all topic t")}
		wantCodeOf(t, "CreateAcls", nodetest.Ask[*kmsg.CreateACLsResponse](c, req).Results[0].ErrorCode, want)
		wantCodeOf(t, "DeleteAcls", removeACLs(c, 3, aclsNamed(nil))[0].ErrorCode, want)
	}
	synctest.Test(t, func(t *testing.T) {
		c := nodetest.Start(t, nil).Dial()
		wantUnchangeable(t, c, kerr.SecurityDisabled)
		wantACLs(t, c, 3, "SECURITY_DISABLED")
	})
	synctest.Test(t, func(t *testing.T) {
		c := nodetest.Start(t, withACLs).Dial()
		addACLs(t, c, "allow describe cluster kafka-cluster")
		wantUnchangeable(t, c, kerr.ClusterAuthorizationFailed)
		wantACLs(t, c, 3, "LITERAL:kafka-cluster=DESCRIBE")
	})
}
