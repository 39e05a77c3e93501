package metadata

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestUsersSurviveASnapshotAndLeaveEarlierImagesAlone(t *testing.T) {
	alice := User{"alice", []Credential{{"SCRAM-SHA-512", 4096, "salt", "stored", "server"}, {Mechanism: "SCRAM-SHA-256"}}}
	bob := User{"bob", alice.Credentials[:1]}
	if _, _, err := Empty().Apply(1, &UserRecord{alice}); !errors.Is(err, ErrConflict) {
		t.Errorf("a user before the key gave %v", err)
	}
	both, _ := mustApply(t, Empty(), &SaltKeyRecord{"key"}, &UserRecord{bob}, &UserRecord{alice})
	one, _ := mustApply(t, both, &UserRecord{User{Name: "bob"}})
	for im, want := range map[*Image][]User{both: {alice, bob}, one: {alice}} {
		restored, err := Restore(im.Index, im.Snapshot())
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, slices.Collect(restored.Users())); diff != "" || restored.SaltKey() != "key" {
			t.Errorf("the key is %q, and the users differ (-want +got):\n%s", restored.SaltKey(), diff)
		}
	}
	if printed := fmt.Sprintf("%v %#v", alice, alice); strings.Contains(printed, "stored") || strings.Contains(printed, "server") {
		t.Errorf("a user prints as %s", printed)
	}
}
