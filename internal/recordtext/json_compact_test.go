package recordtext

import (
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/klamm-io/klamm/client"
)

var compactLines = []string{
	`{"topic":"t","partition":2147483647,"offset":70,"timestamp":"1970-01-01T00:00:00.000Z","key":null,"value":"","headers":[]}`,
	`{"timestamp":null,"key":{"base64":"/w=="},"value":"é\"\\\n","headers":[{"key":"","value":null},{"key":"b","value":{"base64":""}}]}`,
	`{"partition":0,"value":"plain text of some length"}`,
}

// checkCompact reports whether the line is compact, and wants it then to mean what it does to the general parser.
func checkCompact(t *testing.T, line []byte) bool {
	t.Helper()
	var got client.Record
	if c := (compactLine{rest: line, data: []byte{}}); !c.record(&got) {
		return false
	}
	want, err := (&Decoder{data: []byte{}}).decodeAny(slices.Clone(line))
	if err != nil {
		t.Fatalf("%q was taken, though %v", line, err)
	}
	if diff := cmp.Diff(want, got, cmpopts.EquateComparable(client.Partition{})); diff != "" {
		t.Fatalf("%q (-want +got):\n%s", line, diff)
	}
	return true
}

func TestCompactLinesAndTheirNeighboursMeanTheSameToBothParsers(t *testing.T) {
	for _, text := range compactLines {
		line := []byte(text)
		if !checkCompact(t, line) {
			t.Errorf("%s was left to the general parser", line)
		}
		for i := range line {
			checkCompact(t, line[:i])
			checkCompact(t, slices.Concat(line[:i], line[i+1:]))
			for _, c := range []byte("\x00\n \"\\,:{}[]-+.08nu\x7f\xc3\xff") {
				checkCompact(t, slices.Concat(line[:i], []byte{c}, line[i:]))
				checkCompact(t, slices.Concat(line[:i], []byte{c}, line[i+1:]))
			}
		}
	}
}

func FuzzCompactLine(f *testing.F) {
	for _, line := range compactLines {
		f.Add([]byte(line))
	}
	f.Fuzz(func(t *testing.T, line []byte) { checkCompact(t, line) })
}

func BenchmarkDecode(b *testing.B) {
	line := AppendJSON(nil, &client.RawMessage{
		Topic: "orders", Offset: 1234567, Timestamp: time.Now(),
		Value: []byte(`k123456789={"order":12345678,"customer":"0badcafe","state":"shipped","cents":12345,"currency":"EUR"}`),
	})
	var d Decoder
	for b.Loop() {
		if _, err := d.Decode(line); err != nil {
			b.Fatal(err)
		}
	}
}
