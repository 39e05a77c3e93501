package metadata

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func aclOn(patternType kmsg.ACLResourcePatternType, name string) ACL {
	return ACL{Pattern{kmsg.ACLResourceTypeTopic, patternType, name}, "User:a", Rule{"*", kmsg.ACLOperationRead, kmsg.ACLPermissionTypeAllow}}
}

func changed(acl ACL, change func(*ACL)) ACL {
	change(&acl)
	return acl
}

func toggleACLs(t *testing.T, im *Image, acls ...ACL) *Image {
	t.Helper()
	var records []Record
	for _, acl := range acls {
		has, _ := im.ACLs().Has(acl)
		records = append(records, &ACLRecord{ACL: acl, Remove: has})
	}
	im, _, err := im.ApplyEncoded(im.Index+1, Encode(records...))
	if err != nil {
		t.Fatal(err)
	}
	return im
}

func TestACLsSurviveASnapshotAndLeaveEarlierImagesAlone(t *testing.T) {
	a, b := aclOn(literal, "a"), aclOn(prefixed, "b")
	likeA := changed(a, func(a *ACL) { a.Host = "::1" })
	first := toggleACLs(t, Empty(), a, likeA)
	second := toggleACLs(t, first, a, b)
	restored, err := Restore(second.Index, second.Snapshot())
	if err != nil || !bytes.Equal(restored.Snapshot(), second.Snapshot()) {
		t.Fatalf("the restored image differs: %v", err)
	}
	for im, want := range map[*Image][]ACL{Empty(): nil, first: {a, likeA}, second: {likeA, b}, restored: {likeA, b}} {
		if got := slices.Collect(im.ACLs().All()); !slices.Equal(got, want) || im.ACLs().Count != len(want) {
			t.Errorf("image %d counts %d ACLs and has %v, want %v", im.Index, im.ACLs().Count, got, want)
		}
	}
	if first.ACLs().Revision == second.ACLs().Revision || toggleACLs(t, second).ACLs().Revision != second.ACLs().Revision {
		t.Error("the revision does not follow the ACLs")
	}
	if left := toggleACLs(t, second, likeA, b).ACLs(); left.TextBytes != 0 || left.Guards(a.Pattern) {
		t.Errorf("%d bytes are left of no ACLs, or a pattern is", left.TextBytes)
	}
	for _, record := range []*ACLRecord{{ACL: b}, {ACL: a, Remove: true}, {}} {
		if _, _, err := second.Apply(3, record); !errors.Is(err, ErrConflict) {
			t.Errorf("applying %v gave %v", record, err)
		}
	}
}

func TestInvalidACLsAreRefused(t *testing.T) {
	for what, change := range map[string]func(*ACL){
		"any resource":      func(a *ACL) { a.Resource = kmsg.ACLResourceTypeAny },
		"unknown resource":  func(a *ACL) { a.Resource = 8 },
		"match":             func(a *ACL) { a.Type = kmsg.ACLResourcePatternTypeMatch },
		"any operation":     func(a *ACL) { a.Operation = kmsg.ACLOperationAny },
		"unknown operation": func(a *ACL) { a.Operation = TwoPhaseCommit + 1 },
		"any permission":    func(a *ACL) { a.Permission = kmsg.ACLPermissionTypeAny },
		"misnamed cluster":  func(a *ACL) { a.Resource = kmsg.ACLResourceTypeCluster },
		"no name":           func(a *ACL) { a.Name = "" },
		"untyped principal": func(a *ACL) { a.Principal = "alice" },
		"no host":           func(a *ACL) { a.Host = "" },
		"too many bits":     func(a *ACL) { a.Host = "10.0.0.0/33" },
		"bits in a zone":    func(a *ACL) { a.Host = "fe80::%eth0/64" },
	} {
		if err := changed(aclOn(literal, "a"), change).Check(); !errors.Is(err, kerr.InvalidRequest) {
			t.Errorf("%s: %v", what, err)
		}
	}
}

func TestACLFilters(t *testing.T) {
	all, exact, prefix, whole := aclOn(literal, "*"), aclOn(literal, "logs"), aclOn(prefixed, "lo"), aclOn(prefixed, "logs")
	other := ACL{Pattern{kmsg.ACLResourceTypeGroup, literal, "logs"}, AnyUser, Rule{"::1", kmsg.ACLOperationAll, kmsg.ACLPermissionTypeDeny}}
	acls := toggleACLs(t, Empty(), all, exact, prefix, whole, other).ACLs()
	const anyType, match = kmsg.ACLResourcePatternTypeAny, kmsg.ACLResourcePatternTypeMatch
	for _, test := range []struct {
		filter ACLFilter
		want   []ACL
	}{
		{ACLFilter{Type: match}, []ACL{other, all, exact, prefix, whole}},
		{ACLFilter{Type: match, Name: new("logs")}, []ACL{other, all, exact, prefix, whole}},
		{ACLFilter{Type: match, Name: new("low")}, []ACL{all, prefix}},
		{ACLFilter{Type: anyType, Name: new("logs")}, []ACL{other, exact, whole}},
		{ACLFilter{Type: literal, Name: new("*")}, []ACL{all}},
		{ACLFilter{Type: prefixed}, []ACL{prefix, whole}},
		{ACLFilter{Type: anyType, Name: new("")}, nil},
		{ACLFilter{Type: anyType, Principal: new(AnyUser)}, []ACL{other}},
		{ACLFilter{Type: literal, Host: new("*")}, []ACL{all, exact}},
		{ACLFilter{Type: literal, Operation: kmsg.ACLOperationRead}, []ACL{all, exact}},
		{ACLFilter{Type: anyType, Permission: kmsg.ACLPermissionTypeDeny}, []ACL{other}},
		{ACLFilter{Type: anyType, Resource: kmsg.ACLResourceTypeGroup}, []ACL{other}},
		{ACLFilter{Type: prefixed, Resource: kmsg.ACLResourceTypeTopic, Name: new("lo"), Principal: new("User:a")}, []ACL{prefix}},
		{ACLFilter{Type: prefixed, Resource: kmsg.ACLResourceTypeTopic, Name: new("l"), Principal: new("User:a")}, nil},
	} {
		f := test.filter
		f.Resource, f.Operation, f.Permission = max(f.Resource, kmsg.ACLResourceTypeAny), max(f.Operation, kmsg.ACLOperationAny), max(f.Permission, kmsg.ACLPermissionTypeAny)
		if got := slices.Collect(acls.Matching(f)); f.Check() != nil || !slices.Equal(got, test.want) {
			t.Errorf("%+v gives %v (%v), want %v", f, got, f.Check(), test.want)
		}
	}
}
