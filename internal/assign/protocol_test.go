package assign

import (
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var held = Partitions{"x": {1, 2}}

// foreignSubscriptions has the layouts that clients send, and what each one means.
func foreignSubscriptions() map[string]struct {
	data []byte
	want Subscription
} {
	encode := func(version int16, userData []byte, generation int32) []byte {
		return (&kmsg.ConsumerMemberMetadata{
			Version: version, Topics: []string{"x"}, UserData: userData, Generation: generation, Rack: new("rack"),
			OwnedPartitions: []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: "x", Partitions: []int32{2, 1, 2}}},
		}).AppendTo(nil)
	}
	sticky := (&kmsg.StickyMemberMetadata{
		Generation: 7, CurrentAssignment: []kmsg.StickyMemberMetadataCurrentAssignment{{Topic: "x", Partitions: []int32{1, 2}}},
	}).AppendTo(nil)
	bare, holder := Subscription{[]string{"x"}, nil, NoGeneration}, Subscription{[]string{"x"}, held, 7}
	return map[string]struct {
		data []byte
		want Subscription
	}{
		"version 0":                          {encode(0, nil, 0), bare},
		"version 0 with free-form user data": {encode(0, []byte("eu-west-1a"), 0), bare},
		"version 1 without its field":        {append([]byte{0, 1}, encode(0, nil, 0)[2:]...), bare},
		"version 1 with a bare generation":   {encode(1, []byte{0, 0, 0, 7}, 0), holder},
		"version 1 with sticky user data":    {encode(1, sticky, 0), holder},
		"version 2 with no generation":       {encode(2, sticky, NoGeneration), holder},
		"version 3":                          {encode(3, nil, 7), holder},
		"a later version":                    {append(encode(9, nil, 7), "more"...), holder},
	}
}

func TestSubscriptionsOfOtherClientsAreRead(t *testing.T) {
	for name, c := range foreignSubscriptions() {
		got, err := DecodeSubscription(c.data)
		if diff := cmp.Diff(c.want, got, cmpopts.EquateEmpty()); err != nil || diff != "" {
			t.Errorf("%s: %v %s", name, err, diff)
		}
	}
}

func TestOtherClientsCanReadWhatIsWritten(t *testing.T) {
	s := Subscription{[]string{"x"}, held, 7}
	var eager, cooperative kmsg.ConsumerMemberMetadata
	var assignment kmsg.ConsumerMemberAssignment
	err := errors.Join(eager.ReadFrom(Range.EncodeSubscription(s)), cooperative.ReadFrom(CooperativeSticky.EncodeSubscription(s)), assignment.ReadFrom(EncodeAssignment(held)))
	if err != nil {
		t.Fatal(err)
	}
	// Some leaders refuse a subscription with bytes after the user data.
	if eager.Version != 0 || !cmp.Equal(eager.AppendTo(nil), Range.EncodeSubscription(s)) {
		t.Errorf("the eager subscription is not plain version 0: %+v", eager)
	}
	if cooperative.Generation != 7 || !cmp.Equal(cooperative.UserData, []byte{0, 0, 0, 7}) || !cmp.Equal(cooperative.OwnedPartitions[0].Partitions, held["x"]) {
		t.Errorf("cooperative subscription: %+v", cooperative)
	}
	if assignment.Topics[0].Topic != "x" || !cmp.Equal(assignment.Topics[0].Partitions, held["x"]) {
		t.Errorf("assignment: %+v", assignment)
	}
}

func TestDamagedBytesAreRefused(t *testing.T) {
	for _, data := range [][]byte{{0}, {0xff, 0xff, 0, 0, 0, 0}, {0, 0, 0x7f, 0xff, 0xff, 0xff}, {0, 0, 0, 0, 0, 1, 0, 9, 'x'}} {
		_, subscriptionErr := DecodeSubscription(data)
		_, assignmentErr := DecodeAssignment(data)
		if !errors.Is(subscriptionErr, ErrMalformed) || !errors.Is(assignmentErr, ErrMalformed) {
			t.Errorf("%x gave %v and %v", data, subscriptionErr, assignmentErr)
		}
	}
}

func FuzzSubscription(f *testing.F) {
	for _, c := range foreignSubscriptions() {
		f.Add(c.data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := DecodeSubscription(data)
		if err != nil {
			return
		}
		members, sizes := []Member{{ID: "a", Subscription: s}, subscriber("b", "x")}, map[string]int32{"x": 3}
		for _, a := range []Assignor{Range, CooperativeSticky} {
			owners(t, a.Assign(members, sizes), members, sizes)
			again, err := DecodeSubscription(a.EncodeSubscription(s))
			if (a.Cooperative || s.Generation != NoGeneration) && (err != nil || !cmp.Equal(s, again, cmpopts.EquateEmpty())) {
				t.Fatalf("%s: %+v came back as %+v, %v", a.Name, s, again, err)
			}
		}
	})
}

func FuzzAssignment(f *testing.F) {
	f.Add([]byte{})
	f.Add(EncodeAssignment(held))
	f.Add((&kmsg.ConsumerMemberAssignment{Version: 3, UserData: []byte("u"), Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "x", Partitions: []int32{4, -1, 4}}}}).AppendTo(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		p, err := DecodeAssignment(data)
		if err != nil {
			return
		}
		if again, err := DecodeAssignment(EncodeAssignment(p)); err != nil || !cmp.Equal(p, again) {
			t.Fatalf("%v came back as %v, %v", p, again, err)
		}
	})
}
