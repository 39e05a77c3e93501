package controller

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/metadata"
)

func aclFor(topic, host string) metadata.ACL {
	return metadata.ACL{
		Pattern:   metadata.Pattern{Resource: kmsg.ACLResourceTypeTopic, Type: kmsg.ACLResourcePatternTypeLiteral, Name: topic},
		Principal: "User:a", Rule: metadata.Rule{Host: host, Operation: kmsg.ACLOperationRead, Permission: kmsg.ACLPermissionTypeAllow},
	}
}

// imageWithACLs has the ACLs that one request makes of n calls of acl.
func imageWithACLs(t *testing.T, n int, acl func(i int) metadata.ACL) *metadata.Image {
	t.Helper()
	adder := newACLAdder(newDraft(metadata.Empty()))
	for i := range n {
		if err := adder.add(acl(i)); err != nil {
			t.Fatal(err)
		}
	}
	image, _, err := metadata.Empty().Apply(1, adder.draft.records...)
	if err != nil {
		t.Fatal(err)
	}
	return image
}

func TestNewACLsStayWithinTheLimits(t *testing.T) {
	almost := imageWithACLs(t, maxACLsAlike-1, func(i int) metadata.ACL { return aclFor("t", fmt.Sprintf("::%x", i)) })
	try := func(what string, acls []metadata.ACL, wantRecords int, wantLast error) {
		t.Helper()
		adder := newACLAdder(newDraft(almost))
		var last error
		for _, acl := range acls {
			last = adder.add(acl)
		}
		if !errors.Is(last, wantLast) || len(adder.draft.records) != wantRecords {
			t.Errorf("%s: %d records and %v, want %d and %v", what, len(adder.draft.records), last, wantRecords, wantLast)
		}
	}
	try("old and repeated", []metadata.ACL{aclFor("t", "::1"), aclFor("t", "*"), aclFor("t", "*")}, 1, nil)
	try("alike", []metadata.ACL{aclFor("t", "*"), aclFor("t", "::/0")}, 1, kerr.PolicyViolation)
	try("long", []metadata.ACL{aclFor(strings.Repeat("x", maxACLFieldBytes+1), "*")}, 0, kerr.InvalidRequest)

	two, acls := []metadata.ACL{aclFor("x", "*"), aclFor("y", "*")}, almost.ACLs()
	acls.Count, acls.TextBytes = maxACLs-1, 0
	try("many", two, 1, kerr.PolicyViolation)
	acls.Count, acls.TextBytes = 0, maxACLTextBytes-two[0].TextBytes()
	try("large", two, 1, kerr.PolicyViolation)
}

func TestDeletingACLsIsBounded(t *testing.T) {
	const count = maxDeletedACLs / 2
	image := imageWithACLs(t, count, func(i int) metadata.ACL { return aclFor(fmt.Sprint(i), "*") })
	all := metadata.ACLFilter{
		Resource: kmsg.ACLResourceTypeTopic, Type: kmsg.ACLResourcePatternTypeLiteral,
		Operation: kmsg.ACLOperationAny, Permission: kmsg.ACLPermissionTypeAny,
	}
	wide := all
	wide.Principal = new("User:b")
	narrow := wide
	narrow.Name = new("1")
	for _, test := range []struct {
		filter         metadata.ACLFilter
		times, records int
		want           error
	}{
		{all, 2, count, nil},
		{all, 3, 0, kerr.InvalidRequest},
		{wide, maxSearchedACLs/count + 1, 0, kerr.InvalidRequest},
		{narrow, maxSearchedACLs/count + 1, 0, nil},
	} {
		d := newDraft(image)
		_, err := d.deleteACLs(slices.Repeat([]metadata.ACLFilter{test.filter}, test.times))
		if !errors.Is(err, test.want) || err == nil && len(d.records) != test.records {
			t.Errorf("%d times %+v: %d records and %v, want %d and %v", test.times, test.filter, len(d.records), err, test.records, test.want)
		}
	}
}
