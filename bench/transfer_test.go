package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/klamm-io/klamm/client"
)

func TestEvictionIsChecked(t *testing.T) {
	dir := t.TempDir()
	f, err := os.Create(filepath.Join(dir, "just-written"))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if _, err := f.Write(make([]byte, 100_000)); err != nil {
		t.Fatal(err)
	}
	if bytes, err := countUncached(f); bytes != 0 || err != nil {
		t.Errorf("of a file that was just written, %d bytes count as not cached, %v", bytes, err)
	}
	if err := evictSegments(dir, "absent", gb); err == nil {
		t.Error("a topic whose files were not found counts as evicted")
	}
}

func TestArrivalsAreChecked(t *testing.T) {
	for name, c := range map[string]struct {
		offset int64
		value  string
		count  int64
		good   bool
	}{
		"in order":      {1, "v", 2, true},
		"a repeat":      {0, "v", 2, false},
		"a gap":         {2, "v", 2, false},
		"another value": {1, "w", 2, false},
		"too many":      {1, "v", 1, false},
	} {
		batch := make([]client.RawMessage, 2)
		batch[0].Value, batch[1].Value, batch[1].Offset = []byte("v"), []byte(c.value), c.offset
		a := arrivals{value: []byte("v"), next: func() ([]client.RawMessage, error, bool) { return batch, nil, true }}
		if err := a.expect(c.count); (err == nil) != c.good {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
