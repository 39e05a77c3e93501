package api_test

import (
	"cmp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/auth"
	"github.com/klamm-io/klamm/internal/server/nodetest"
)

// withACLs has the settings of a node whose clients may do anything that no ACL speaks of.
var withACLs = map[string]string{
	"authorizer.class.name":          "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
	"allow.everyone.if.no.acl.found": "true",
}

// creationsOf reads ACLs written as "deny read topic logs*". A principal may follow, in place of User:*.
func creationsOf(t *testing.T, acls ...string) (creations []kmsg.CreateACLsRequestCreation) {
	t.Helper()
	for _, acl := range acls {
		words := strings.Fields(acl + " User:*")
		c := kmsg.NewCreateACLsRequestCreation()
		c.ResourceName, c.Principal, c.Host = words[3], words[4], "*"
		if prefix, ok := strings.CutSuffix(c.ResourceName, "*"); ok && prefix != "" {
			c.ResourceName, c.ResourcePatternType = prefix, kmsg.ACLResourcePatternTypePrefixed
		}
		if err := cmp.Or(c.PermissionType.UnmarshalText([]byte(words[0])), c.Operation.UnmarshalText([]byte(words[1])),
			c.ResourceType.UnmarshalText([]byte(words[2]))); err != nil {
			t.Fatal(err)
		}
		creations = append(creations, c)
	}
	return creations
}

func addACLs(t *testing.T, c *nodetest.Conn, acls ...string) {
	t.Helper()
	req := &kmsg.CreateACLsRequest{Version: 3, Creations: creationsOf(t, acls...)}
	for i, result := range nodetest.Ask[*kmsg.CreateACLsResponse](c, req).Results {
		if err := kerr.ErrorForCode(result.ErrorCode); err != nil {
			t.Fatalf("%s: %v", acls[i], err)
		}
	}
}

// allowOnly puts every resource under an ACL, so that clients are left with what these ACLs allow.
func allowOnly(t *testing.T, c *nodetest.Conn, acls ...string) {
	t.Helper()
	for _, all := range []string{"topic *", "group *", "transactional_id *", "cluster " + auth.Cluster} {
		acls = append(acls, "allow all "+all+" User:admin")
	}
	addACLs(t, c, acls...)
}
