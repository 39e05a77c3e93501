package main

import (
	"os"
	"path/filepath"
	"testing"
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
