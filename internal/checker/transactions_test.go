package checker

import "testing"

func TestEachAnomalyOfTransactionsIsFoundAndNothingElse(t *testing.T) {
	a, b, plain := Record{1, 0}, Record{1, 1}, Record{2, 0}
	step := func(kind Kind) Event { return Event{Kind: kind, Transaction: 1} }
	ask, commit, abort := step(Conclude), step(Concluded), step(Abort)
	readA := Event{Kind: Read, Record: a}
	scanA, scanNone := Event{Kind: Scan, Entries: []Entry{{0, a}}}, Event{Kind: Scan}
	scanB := Event{Kind: Scan, Partition: "second", Entries: []Entry{{0, b}}}
	judge(t, []Event{
		{Kind: Send, Record: a, Transaction: 1}, {Kind: Send, Partition: "second", Record: b, Transaction: 1},
		{Kind: Ack, Record: a}, {Kind: Ack, Partition: "second", Record: b},
	}, map[string]verdict{
		"committed":                    {[]Event{ask, readA, commit, scanA, scanB}, ""},
		"aborted":                      {[]Event{abort, scanNone}, ""},
		"never ended":                  {[]Event{scanNone}, ""},
		"in doubt, and there":          {[]Event{ask, scanA, scanB}, ""},
		"in doubt, and not there":      {[]Event{ask, scanNone}, ""},
		"read without waiting":         {[]Event{{Kind: Peek, Record: a}, abort, scanNone}, ""},
		"a part is trimmed":            {[]Event{ask, commit, {Kind: Trim, Offset: 1}, scanNone, scanB}, ""},
		"all is stable":                {[]Event{{Kind: Stable, Offset: 2, End: 2}}, ""},
		"replicas drop an abort apart": {[]Event{{Kind: Replica, Stored: []Stored{{Void: true}}}, {Kind: Replica}}, ""},

		"read after the abort":       {[]Event{abort, readA}, AbortedRead},
		"read while open":            {[]Event{readA}, AbortedRead},
		"shown after a refusal":      {[]Event{ask, abort, scanA}, AbortedRead},
		"shared after the abort":     {[]Event{abort, {Kind: Deliver, Record: a}}, AbortedRead},
		"committed and gone":         {[]Event{ask, commit, scanNone}, LostTransaction},
		"committed, and half there":  {[]Event{ask, commit, scanB, scanNone}, Torn},
		"in doubt, and half there":   {[]Event{ask, scanB, scanNone}, Torn},
		"in doubt, read, and gone":   {[]Event{ask, readA, scanNone}, Torn},
		"committed without a record": {[]Event{{Kind: Send, Record: plain, Transaction: 1}, ask, commit, scanA}, Torn},
		"committed once fenced":      {[]Event{abort, ask, commit}, Overturned},
		"the stable offset lags":     {[]Event{{Kind: Stable, Offset: 1, End: 2}}, Stuck},
		"a replica has no marker":    {[]Event{{Kind: Replica, Stored: []Stored{{Open: true}}}}, Stuck},
		"an abort hides a hole": {[]Event{
			{Kind: Replica, Stored: []Stored{{Key: "k"}, {Offset: 1, Key: "k", Void: true}}}, {Kind: Replica},
		}, Diverged},
	})
}

func TestWhatShowsLaterIsHeldAgainstAnEarlierEvent(t *testing.T) {
	a, b := Record{1, 0}, Record{1, 1}
	sent := []Event{{Kind: Send, Record: a, Transaction: 1}, {Kind: Send, Partition: "second", Record: b, Transaction: 1}, {Kind: Ack, Record: a}}
	ask := Event{Kind: Conclude, Transaction: 1}
	for want, events := range map[Anomaly][]Event{
		AbortedRead: {ask, {Kind: Read, Record: a}, {Kind: Abort, Transaction: 1}},
		Torn:        {ask, {Kind: Scan}, {Kind: Scan, Partition: "second", Entries: []Entry{{0, b}}}},
	} {
		if got := Check(append(sent[:3:3], events...)); len(got) != 1 || got[0].Anomaly != want || got[0].Event != 5 {
			t.Errorf("found %v, want %q at event 5", got, want)
		}
	}
}

func TestOnlyACommitReplacesAKey(t *testing.T) {
	old, erase := Record{1, 0}, Record{2, 0}
	ask, commit, abort := Event{Kind: Conclude, Transaction: 1}, Event{Kind: Concluded, Transaction: 1}, Event{Kind: Abort, Transaction: 1}
	kept, gone := Event{Kind: Scan, Entries: []Entry{{0, old}}}, Event{Kind: Scan}
	judge(t, []Event{
		{Kind: Send, Record: old, Key: "k"}, {Kind: Send, Record: erase, Key: "k", Tombstone: true, Transaction: 1},
		{Kind: Ack, Record: old}, {Kind: Ack, Record: erase, Offset: 1},
	}, map[string]verdict{
		"committed, and gone": {[]Event{ask, commit, gone}, ""},
		"aborted, and kept":   {[]Event{abort, kept}, ""},
		"in doubt, and gone":  {[]Event{ask, gone}, ""},
		"in doubt, and kept":  {[]Event{ask, kept}, ""},
		"aborted, and gone":   {[]Event{ask, abort, gone}, Lost},
		"committed, and kept": {[]Event{ask, commit, kept}, Revived},
	})
}

func TestAPipelineCopiesEachRecordOnce(t *testing.T) {
	a, b := Record{1, 0}, Record{1, 1}
	output := func(records ...Record) Event {
		e := Event{Kind: Copy}
		for i, r := range records {
			e.Entries = append(e.Entries, Entry{int64(10 + i), r})
		}
		return e
	}
	judge(t, []Event{{Kind: Send, Record: a}, {Kind: Send, Record: b}, {Kind: Scan, Entries: []Entry{{0, a}, {1, b}}}}, map[string]verdict{
		"exact":              {[]Event{{Kind: Copied, Record: b, Offset: 11}, output(a, b)}, ""},
		"doubled":            {[]Event{output(a, a, b)}, Miscopied},
		"missing":            {[]Event{output(b)}, Miscopied},
		"swapped":            {[]Event{output(b, a)}, Miscopied},
		"not from the input": {[]Event{output(a, b, Record{2, 0})}, Miscopied},
		"read and undone":    {[]Event{{Kind: Copied, Record: a, Offset: 3}, output(a, b)}, AbortedRead},
	})
}
