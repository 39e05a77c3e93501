package metadata

import (
	"bytes"
	"math"
	"testing"
)

func TestQuotasSurviveASnapshotAndLeaveEarlierImagesAlone(t *testing.T) {
	apply := func(im *Image, records ...Record) *Image {
		t.Helper()
		next, _, err := im.ApplyEncoded(im.Index+1, Encode(records...))
		if err != nil {
			t.Fatal(err)
		}
		return next
	}
	byDefault, lookalike := QuotaEntity{QuotaUser: {Present: true}}, QuotaEntity{QuotaUser: {true, "<default>"}}
	set := apply(Empty(), &QuotaRecord{byDefault, QuotaValues{1}}, &QuotaRecord{lookalike, QuotaValues{RequestPercentage: 0.1}})
	if apply(set, &ProducerIDsRecord{Next: 1}).Quotas() != set.Quotas() {
		t.Error("another record changed the quotas")
	}
	if left := apply(set, &QuotaRecord{Entity: byDefault}, &QuotaRecord{Entity: lookalike}).Quotas(); left.Len() > 0 {
		t.Errorf("%d entities are left", left.Len())
	}
	restored, err := Restore(1, set.Snapshot())
	if err != nil || !bytes.Equal(restored.Snapshot(), set.Snapshot()) {
		t.Fatalf("the snapshot does not give the same image: %v", err)
	}
	if q := restored.Quotas(); q.Of(byDefault) != (QuotaValues{1}) || q.Of(lookalike) != (QuotaValues{RequestPercentage: 0.1}) {
		t.Errorf("got %v and %v", q.Of(byDefault), q.Of(lookalike))
	}
}

func TestStoredQuotasThatMakeNoSenseAreRefused(t *testing.T) {
	user := QuotaEntity{QuotaUser: {Present: true}}
	for _, record := range []*QuotaRecord{
		{user, QuotaValues{-1}}, {user, QuotaValues{math.NaN()}}, {user, QuotaValues{math.Inf(1)}}, {Values: QuotaValues{1}},
	} {
		if _, err := Restore(1, Encode(record)); err == nil {
			t.Errorf("%v was accepted", record)
		}
	}
}
