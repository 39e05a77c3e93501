package pattern

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/metadata"
)

var start = time.Unix(1e9, 0)

// toggled returns the image with each named topic created or, if it has one, deleted.
func toggled(t testing.TB, image *metadata.Image, names ...string) *metadata.Image {
	for _, name := range names {
		topic := metadata.Topic{Name: name, ID: [16]byte{byte(image.Index + 1)}, Partitions: make([]metadata.Partition, 1)}
		var r metadata.Record = &metadata.TopicRecord{Topic: topic}
		if old := image.Topic(name); old != nil {
			r = &metadata.RemoveTopicRecord{ID: old.ID}
		}
		var err error
		if image, _, err = image.Apply(image.Index+1, r); err != nil {
			t.Fatal(err)
		}
	}
	return image
}

func TestPatternsFollowTheTopics(t *testing.T) {
	var catalog Catalog
	eager, _ := catalog.Compile("a|a.")
	lazy, _ := catalog.Compile("a.?")
	image := metadata.Empty()
	var names []string
	for _, step := range []struct{ toggle, want string }{
		{"a b ab abc", "a ab"}, {"aa ab", "a aa"}, {"a", "aa"}, {"ab ba", "aa ab"}, {"aa aa", "aa ab"},
	} {
		image = toggled(t, image, strings.Fields(step.toggle)...)
		if names, _ = eager.Topics(image, start, true); !slices.Equal(names, strings.Fields(step.want)) {
			t.Errorf("after %s: got %q, want %s", step.toggle, names, step.want)
		}
	}
	if got, _ := lazy.Topics(image, start, true); !slices.Equal(got, names) {
		t.Errorf("a pattern that saw none of the steps has %q, want %q", got, names)
	}
}

func TestBadAndCostlyPatternsAreRefused(t *testing.T) {
	for _, text := range []string{"(", "a)(b", `(?=a)`, strings.Repeat("a", maxBytes+1), strings.Repeat(".{1000}", 6), strings.Repeat(`\pL`, 9)} {
		if _, err := new(Catalog).Compile(text); !errors.Is(err, kerr.InvalidRegularExpression) {
			t.Errorf("%.20q gave %v", text, err)
		}
	}
}

func TestCostlyPatternFallsBehindAndHoldsUpNoOther(t *testing.T) {
	var names []string
	for n := range 20 {
		names = append(names, fmt.Sprintf("%0100d", n))
	}
	image, catalog := toggled(t, metadata.Empty(), names...), &Catalog{refilledAt: start, sharedSteps: 1}
	costly, _ := catalog.Compile("(.*){500}")
	cheap, _ := catalog.Compile("0.*")
	for range 2 {
		if got, _ := costly.Topics(image, start, true); len(got) != 1 || !costly.Behind() {
			t.Errorf("with no steps to spare, the costly pattern has found %d topics", len(got))
		}
	}
	if got, _ := cheap.Topics(image, start, true); !slices.Equal(got, names) {
		t.Errorf("the cheap pattern has found %d topics", len(got))
	}
	if got, _ := costly.Topics(image, start.Add(time.Second), false); !slices.Equal(got, names) || costly.Behind() {
		t.Errorf("later, the costly pattern has found %d topics", len(got))
	}
	if got, _ := cheap.Topics(toggled(t, image, "0new"), start.Add(time.Second), false); !slices.Equal(got, names) {
		t.Error("a pattern that had caught up has grown without room")
	}
}

func FuzzPatternMatchesWholeNames(f *testing.F) {
	names := []string{"a", "a.b", "ab", "b"}
	image := toggled(f, metadata.Empty(), names...)
	for _, text := range []string{"a", "a|ab", `\Qa.b`, "(?i)AB", "^a.*$", "a{1,3}?b", `a\b.\bb`, "(a*)*b?", "[^a]|(?s:..)", "a$b", ""} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, err := new(Catalog).Compile(text)
		if err != nil {
			return
		}
		plain := regexp.MustCompile(text)
		plain.Longest()
		want := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return plain.FindString(name) != name })
		if got, _ := p.Topics(image, start, true); !slices.Equal(got, want) {
			t.Errorf("%q matches %q, want %q", text, got, want)
		}
	})
}
