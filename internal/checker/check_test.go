package checker

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestEachAnomalyIsFoundAndNothingElse(t *testing.T) {
	a, b, other := Record{1, 0}, Record{1, 1}, Record{2, 0}
	send := func(r Record, key string) Event { return Event{Kind: Send, Record: r, Key: key} }
	ack := func(r Record, offset int64) Event { return Event{Kind: Ack, Record: r, Offset: offset} }
	read := func(r Record, offset int64) Event { return Event{Kind: Read, Record: r, Offset: offset} }
	scan := func(entries ...Entry) Event { return Event{Kind: Scan, Entries: entries} }
	at := func(kind Kind, offset int64) Event { return Event{Kind: kind, Offset: offset} }
	grant := func(id int64) Event { return Event{Kind: Grant, ProducerID: id} }
	erase := func(r Record, key string) Event { return Event{Kind: Send, Record: r, Key: key, Tombstone: true} }
	follow := func(r Record, offset int64) Event { return Event{Kind: Read, Reader: 1, Record: r, Offset: offset} }
	replica := func(start, end int64, stored ...Stored) Event {
		return Event{Kind: Replica, Offset: start, End: end, Stored: stored}
	}
	plain0, plain1 := Stored{Offset: 0}, Stored{Offset: 1}
	old, newer, tombstone := Stored{Offset: 0, Key: "k"}, Stored{Offset: 1, Key: "k"}, Stored{Offset: 1, Key: "k", Tombstone: true}
	all := scan(Entry{0, a}, Entry{1, other}, Entry{2, b})
	sent := []Event{send(a, ""), send(b, ""), send(other, ""), {Kind: Fault}}

	judge(t, sent, map[string]verdict{
		"all is kept":                     {[]Event{ack(a, 0), read(a, 0), ack(b, 1), scan(Entry{0, a}, Entry{1, b})}, ""},
		"a send with no outcome may stay": {[]Event{scan(Entry{0, b})}, ""},
		"producers interleave":            {[]Event{scan(Entry{0, b}, Entry{1, other})}, ""},
		"a trim with no outcome":          {[]Event{ack(a, 0), ack(b, 1), at(Trim, 2), scan(Entry{1, b})}, ""},
		"compacted away":                  {[]Event{send(a, "k"), send(b, "k"), ack(a, 0), scan(Entry{1, b})}, ""},
		"a commit with no outcome":        {[]Event{at(Commit, 5), at(FetchCommit, -1), at(FetchCommit, 5)}, ""},
		"groups are apart":                {[]Event{at(Commit, 5), at(Committed, 5), {Kind: FetchCommit, Group: "g", Offset: -1}}, ""},
		"distinct producer ids":           {[]Event{grant(0), grant(1000)}, ""},
		"a key and its tombstone go":      {[]Event{send(a, "k"), erase(b, "k"), ack(a, 0), ack(b, 1), scan()}, ""},
		"a key and its tombstone stay":    {[]Event{send(a, "k"), erase(b, "k"), scan(Entry{0, a}, Entry{1, b})}, ""},
		"a tombstone with no outcome":     {[]Event{send(a, "k"), erase(b, "k"), ack(a, 0), scan()}, ""},
		"a reader starts late":            {[]Event{follow(other, 1), all}, ""},
		"a reader finds it compacted":     {[]Event{send(other, "k"), send(b, "k"), follow(a, 0), follow(b, 2), all}, ""},
		"replicas trim apart":             {[]Event{replica(0, 2, plain0, plain1), replica(1, 2, plain1)}, ""},
		"replicas compact apart":          {[]Event{replica(0, 2, old, tombstone), replica(0, 2, tombstone), replica(0, 2)}, ""},

		"acknowledged and gone":      {[]Event{ack(a, 0), scan()}, Lost},
		"trimmed too far":            {[]Event{ack(a, 0), ack(b, 1), at(Trim, 1), scan()}, Lost},
		"the latest of a key":        {[]Event{send(a, "k"), send(b, "k"), ack(b, 1), scan(Entry{0, a})}, Lost},
		"another key is no excuse":   {[]Event{send(a, "k"), send(b, "l"), ack(a, 0), scan(Entry{1, b})}, Lost},
		"no key is no excuse":        {[]Event{ack(a, 0), scan(Entry{1, b})}, Lost},
		"read and gone":              {[]Event{read(a, 0), scan()}, Vanished},
		"stored twice":               {[]Event{ack(a, 0), scan(Entry{0, a}, Entry{1, a})}, Doubled},
		"not where acknowledged":     {[]Event{ack(a, 0), scan(Entry{1, a})}, Moved},
		"read elsewhere":             {[]Event{ack(a, 0), read(a, 1)}, Moved},
		"an offset given twice":      {[]Event{read(a, 0), ack(other, 0)}, Reused},
		"a producer's records swap":  {[]Event{scan(Entry{0, b}, Entry{1, a})}, Reordered},
		"offsets go back":            {[]Event{scan(Entry{1, a}, Entry{0, other})}, Reordered},
		"sent to another partition":  {[]Event{{Kind: Read, Partition: "other", Record: a}}, Phantom},
		"never committed":            {[]Event{at(FetchCommit, 5)}, Phantom},
		"back after a trim":          {[]Event{at(Trim, 1), at(Trimmed, 1), scan(Entry{0, a})}, Resurrected},
		"an acknowledged commit":     {[]Event{at(Commit, 5), at(Committed, 5), at(FetchCommit, -1)}, Rewound},
		"a commit that was fetched":  {[]Event{at(Commit, 5), at(Commit, 6), at(FetchCommit, 6), at(FetchCommit, 5)}, Rewound},
		"a producer id given second": {[]Event{grant(0), grant(0)}, Reissued},
		"written after a tombstone":  {[]Event{erase(a, "k"), send(b, "k"), ack(a, 0), ack(b, 1), scan()}, Lost},
		"a deleted key is back":      {[]Event{send(a, "k"), erase(b, "k"), ack(b, 1), scan(Entry{0, a})}, Revived},
		"a reader has a gap":         {[]Event{follow(a, 0), follow(b, 2), all}, Skipped},
		"a reader goes back":         {[]Event{follow(a, 0), follow(a, 0)}, Reordered},
		"a replica is short":         {[]Event{replica(0, 1), replica(0, 2)}, Diverged},
		"a replica has a hole":       {[]Event{replica(0, 2, plain0, plain1), replica(0, 2, plain1)}, Diverged},
		"a replica has other bytes":  {[]Event{replica(0, 1, plain0), replica(0, 1, Stored{Digest: 1})}, Diverged},
		"a replica missed a delete":  {[]Event{replica(0, 2), replica(0, 2, old)}, Diverged},
		"a replica missed an update": {[]Event{replica(0, 2, old), replica(0, 2, old, newer)}, Diverged},
		"a replica missed a trim":    {[]Event{at(Trimmed, 1), replica(0, 1, plain0)}, Resurrected},
		"no recovery":                {[]Event{{Kind: Unhealthy}}, Unrecovered},
		"a node stops":               {[]Event{{Kind: Halt}}, Halted},
		"a client gives up":          {[]Event{{Kind: Error}}, Failed},
	})
}

// verdict is the end of a history, and the one anomaly that its last event shows, if any.
type verdict struct {
	events []Event
	want   Anomaly
}

func judge(t *testing.T, start []Event, tests map[string]verdict) {
	t.Helper()
	for name, test := range tests {
		events := slices.Concat(start, test.events)
		findings := Check(events)
		if test.want == "" && len(findings) > 0 ||
			test.want != "" && (len(findings) != 1 || findings[0].Anomaly != test.want || findings[0].Event != len(events)) {
			t.Errorf("%s: found %v, want %q at the last event", name, findings, test.want)
		}
	}
}

func TestSavedHistoryHasAnEventOnEachLine(t *testing.T) {
	var history History
	history.Add(Event{Kind: Fault, Note: "two\nlines"})
	history.Add(Event{Kind: Scan, Partition: "orders-0", Entries: []Entry{{7, Record{1, 2}}}})
	var saved strings.Builder
	if err := history.Save(&saved); err != nil {
		t.Fatal(err)
	}
	var loaded []Event
	for line := range strings.Lines(saved.String()) {
		var e Event
		if err := json.Unmarshal([]byte(line), &e); err != nil {
			t.Fatal(err)
		}
		loaded = append(loaded, e)
	}
	if diff := cmp.Diff(history.Events(), loaded); diff != "" {
		t.Error(diff)
	}
}
