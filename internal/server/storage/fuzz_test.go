package storage

import (
	"bytes"
	"hash/crc32"
	"strings"
	"testing"
)

func FuzzCheckpoint(f *testing.F) {
	l := newStore(testOptions(newDisk(f), nil), tinyLimits()).Log(testID("t", 1))
	l.Configure(topicConfig(nil), false)
	_, err := l.Append(from(1, 0, 0, batchOf("k", "v")), 3)
	must(f, err)
	encoded := (&manifest{logs: []listedLog{{l.save(), 1}}}).encode()
	f.Add(encoded[len(checkpointMagic) : len(encoded)-4])
	f.Fuzz(func(t *testing.T, body []byte) {
		m, _ := decodeManifest(seal(append([]byte(checkpointMagic), body...)))
		for _, listed := range m.logs {
			if saved, err := decodeSavedLog(listed.saved); err == nil && strings.ContainsAny(saved.folder, `/\`) {
				t.Errorf("accepted the folder %q", saved.folder)
			}
		}
	})
}

func FuzzMeta(f *testing.F) {
	encoded := meta{testID("t", 1), 5}.encode()
	f.Add(encoded[len(metaMagic) : len(encoded)-4])
	f.Fuzz(func(t *testing.T, body []byte) {
		data := seal(append([]byte(metaMagic), body...))
		if m, err := decodeMeta(data); err == nil && !bytes.Equal(m.encode(), data) {
			t.Errorf("%x decodes to %+v", data, m)
		}
	})
}

func FuzzRound(f *testing.F) {
	id := testID("t", 1)
	f.Add(appendDurable(appendDeclaration(nil, id, "t-0"), &id, 1, 0, 0, batchOf("k", "v")))
	f.Fuzz(func(t *testing.T, body []byte) {
		data := append(make([]byte, roundHeaderSize), body...)
		roundHeader{1, 2, uint32(len(body)), crc32.Checksum(body, castagnoli)}.put(data)
		header, _ := parseRoundHeader(data)
		entries, whole := parseRound(nil, header, data)
		var again []byte
		for _, e := range entries {
			if e.kind == entryDeclare {
				again = appendDeclaration(again, e.id, e.folder)
			} else {
				again = appendDurable(again, &e.id, e.end, e.segment, e.pos, e.data)
			}
		}
		if whole && len(again) != len(body) {
			t.Errorf("%x decodes to %+v", body, entries)
		}
	})
}

func FuzzScanner(f *testing.F) {
	f.Add([]byte(append(batchOf("k", "v"), sized(300)...)))
	f.Fuzz(func(t *testing.T, data []byte) {
		scan := newScanner(bytes.NewReader(data), 0, int64(len(data)), 100)
		defer scan.close()
		for scan.more() {
			b, err := scan.batch()
			if err != nil {
				if !malformed(err) {
					t.Errorf("at %d: %v", scan.pos, err)
				}
				return
			}
			if !bytes.HasPrefix(data[scan.pos:], b) {
				t.Fatalf("the batch at %d is not what the source holds", scan.pos)
			}
			scan.skip(b)
		}
	})
}

func FuzzWitness(f *testing.F) {
	encoded := witness{1, 2, 3, 4, journalFile{5, 6}}.appendTo(nil)
	f.Add(encoded[len(witnessMagic) : len(encoded)-4])
	f.Fuzz(func(t *testing.T, body []byte) {
		data := seal(append([]byte(witnessMagic), body...))
		if w, err := decodeWitness(data); err == nil && !bytes.Equal(w.appendTo(nil), data) {
			t.Errorf("%x decodes to %+v", data, w)
		}
	})
}

func FuzzAppendCopy(f *testing.F) {
	f.Add(run(1, 0, 4, 1<<40))
	f.Fuzz(func(t *testing.T, data []byte) {
		l := newStore(testOptions(newDisk(t), nil), tinyLimits()).Log(testID("t", 1))
		l.Configure(topicConfig(smallSegments), false)
		if _, err := l.AppendCopy(data); err != nil {
			data = nil
		}
		if got, err := copyOf(l, 100); err != nil || !bytes.Equal(got, data) {
			t.Errorf("the log holds %x (%v), want %x", got, err, data)
		}
	})
}
