package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestEveryWorkloadRunsWithKlamm(t *testing.T) {
	dir := t.TempDir()
	var report strings.Builder
	if err := run(t.Context(), append(strings.Fields("-quick -rounds 1 -scale 0.00001 -prefault-gb 0 -dir"), dir), &report, io.Discard); err != nil {
		t.Fatal(err)
	}
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("the run left %v, %v", left, err)
	}
	out := report.String()
	for _, want := range []string{producePlain.title, produceKeyed.title, produceJSON.title, consumePlain.title, consumeJSON.title, "`topic list`", "`/groups`"} {
		if !strings.Contains(out, "| "+want+" |") {
			t.Errorf("the report has no row %q:\n%s", want, out)
		}
	}
}

func TestALostRepeatedOrChangedLineSpoilsAMeasurement(t *testing.T) {
	var want digest
	want.add([]byte(`a"`))
	want.add([]byte("b"))
	path := filepath.Join(t.TempDir(), "output")
	for output, right := range map[string]bool{
		"b\na\"\n": true, `{"payload":"b"}` + "\n" + `{"value":"a\"","headers":[]}`: true,
		"b\n": false, "b\nb\n": false, "a\nb\n": false,
	} {
		if err := os.WriteFile(path, []byte(output), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := checkFile(path, &want, output[0] == '{'); (err == nil) != right {
			t.Errorf("%q: got %v", output, err)
		}
	}
}
