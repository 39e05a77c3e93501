package processor

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/client/internal/cluster"
)

type fakeStream struct{ retired bool }

func (*fakeStream) Finish(int64)    {}
func (*fakeStream) Hold(bool)       {}
func (s *fakeStream) Retired() bool { return s.retired }

func TestPartitionThatIsGivenUpIsForgottenOnceNothingMoreCanComeOfIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := New(t.Context(), Config{Concurrency: 2, BufferBytes: 1 << 20, DrainTimeout: time.Second})
		gone, goneStream := cluster.TopicPartition{Topic: "gone"}, new(fakeStream)
		kept, keptStream := cluster.TopicPartition{Topic: "kept"}, new(fakeStream)
		late := []Record{{Offset: 1, Work: func(context.Context, int) error {
			t.Error("a record ran after its stream was drained")
			return nil
		}}}
		wantKnown := func(when string, want bool) {
			t.Helper()
			synctest.Wait()
			p.Add(kept, keptStream, nil)
			if _, known := p.tracks[gone]; known != want {
				t.Errorf("%s, the partition is known: %v, want %v", when, known, want)
			}
		}

		p.Add(gone, goneStream, nil)
		p.Drain(t.Context(), []cluster.TopicPartition{gone}, false)
		wantKnown("while its stream lasts", true)
		goneStream.retired = true
		p.Add(gone, goneStream, late)
		wantKnown("after its stream", false)

		goneStream = new(fakeStream)
		release := make(chan struct{})
		p.Add(gone, goneStream, []Record{{Work: func(context.Context, int) error { <-release; return nil }}})
		p.Drain(t.Context(), []cluster.TopicPartition{gone}, true)
		goneStream.retired = true
		wantKnown("while a handler runs", true)
		close(release)
		wantKnown("after its last handler", false)
		if err := p.Close(); err != nil {
			t.Error(err)
		}
	})
}
