package formattest

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
)

// A reading is what a version makes of folders: each stored field's values, by the place where they are. It shows the
// misreading of a field that no client can see. A field is named by its path through the types that hold it.
type reading map[string]map[string]string

// storedFields lists the fields that come from the disk, for the types that also have others. Any other is read whole.
var storedFields = map[string]string{
	"datadir.Dir":          "ClusterID NodeID UUID Lineage Peers Suspect CleanEpoch",
	"storage.Log":          "id folder committed logState segments durable oldCopy",
	"storage.segment":      "summary index aborts",
	"storage.index":        "count lastPos",
	"storage.abortIndex":   "salt stored end",
	"storage.transactions": "unstable forgottenBelow",
	"storage.producer":     "epoch epochEnd count batches unsequenced coordinatorEpoch markerEnd lastTimestamp idleSinceMs",
	"storage.DamageError":  "Path Position Cause",
	"atomic.Int64":         "v",

	"group.Shard":                   "groups",
	"group.group":                   "offsets pendingOffsets stored modern",
	"group.pendingOffset":           "Position topicID commitMs producerID overtaken",
	"group.modernGroup":             "kind epoch topicsHash targetEpoch assignedAtMs members",
	"group.modernMember":            "Identity modernProfile target epoch previousEpoch assigned revoking since",
	"kmsg.GroupMetadataValue":       "ProtocolType Generation Protocol Leader CurrentStateTimestamp Members",
	"kmsg.GroupMetadataValueMember": "MemberID InstanceID ClientID ClientHost RebalanceTimeoutMillis SessionTimeoutMillis Subscription Assignment",
	"txn.Shard":                     "transactions",
	"txn.transaction":               "durable",
	"share.Shard":                   "groups",
}

// renamed gives the present name of each field that a kept reading has under another.
var renamed = map[string]string{}

func (r reading) add(t testing.TB, field, place string, value any) {
	r.walk(t, field, place, reflect.ValueOf(value))
}

// walk takes an empty place for a value that is not there, whose fields it only lists.
func (r reading) walk(t testing.TB, field, place string, v reflect.Value) {
	within := func(key any) string {
		if place == "" {
			return ""
		}
		return fmt.Sprintf("%s[%v]", place, key)
	}
	switch kind := v.Kind(); {
	case kind == reflect.Struct:
		for _, f := range fieldsOf(t, v.Type()) {
			if f.Anonymous {
				r.walk(t, field, place, v.FieldByIndex(f.Index))
			} else {
				r.walk(t, field+"."+f.Name, place, v.FieldByIndex(f.Index))
			}
		}
	case kind == reflect.Pointer && !v.IsNil():
		r.walk(t, field, place, v.Elem())
	case kind == reflect.Pointer, (kind == reflect.Map || kind == reflect.Slice) && v.Len() == 0:
		r.walk(t, field, "", reflect.Zero(v.Type().Elem()))
	case kind == reflect.Map:
		for key, value := range v.Seq2() {
			r.walk(t, field, within(key), value)
		}
	case (kind == reflect.Slice || kind == reflect.Array) && v.Type().Elem().Kind() != reflect.Uint8:
		for i := range v.Len() {
			r.walk(t, field, within(i), v.Index(i))
		}
	default:
		if r[field] == nil {
			r[field] = map[string]string{}
		}
		if place != "" && !v.IsZero() {
			r[field][place] = plain(v)
		}
	}
}

func fieldsOf(t testing.TB, typ reflect.Type) (fields []reflect.StructField) {
	names, listed := storedFields[typ.String()]
	if !listed {
		return slices.Collect(typ.Fields())
	}
	for name := range strings.FieldsSeq(names) {
		f, ok := typ.FieldByName(name)
		if !ok {
			t.Fatalf("%v has no field %s; correct storedFields", typ, name)
		}
		fields = append(fields, f)
	}
	return fields
}

// plain goes round String methods, which may change, or hide a secret.
func plain(v reflect.Value) string {
	switch {
	case v.CanInt():
		return fmt.Sprint(v.Int())
	case v.CanUint():
		return fmt.Sprint(v.Uint())
	case v.CanFloat():
		return fmt.Sprint(v.Float())
	case v.Kind() == reflect.Bool:
		return fmt.Sprint(v.Bool())
	case v.Kind() == reflect.String:
		return fmt.Sprintf("%+q", v.String())
	}
	var bytes []byte
	for i := range v.Len() {
		bytes = append(bytes, byte(v.Index(i).Uint()))
	}
	return fmt.Sprintf("%x", bytes)
}

// random stands for a value that a start draws, such as the salt of a segment that was only in the journal.
const random = "random"

// readToKeep reads twice, to find the values that are random.
func readToKeep(t *testing.T, archive files) reading {
	kept, again := read(t, archive), read(t, archive)
	for field, values := range kept {
		for place, value := range values {
			if again[field][place] != value {
				values[place] = random
			}
		}
	}
	return kept
}

// read gives each folder a new bubble, so that its clock is the same at every reading.
func read(t *testing.T, archive files) reading {
	r := reading{}
	for _, name := range archive.folders() {
		synctest.Test(t, func(t *testing.T) { r.addFolder(t, name, archive.under(name)) })
	}
	return r
}

// differences returns the first for each field that was kept.
func (r reading) differences(kept reading) (found []string) {
	for field, was := range kept {
		if name, ok := renamed[field]; ok {
			field = name
		}
		is, places := r[field], slices.Collect(maps.Keys(was))
		for _, place := range slices.Sorted(slices.Values(slices.AppendSeq(places, maps.Keys(is)))) {
			if is[place] != was[place] && was[place] != random {
				found = append(found, fmt.Sprintf("%s is read as <%s> at %s, and was <%s>", field, is[place], place, was[place]))
				break
			}
		}
	}
	return slices.Sorted(slices.Values(found))
}

func TestKeptFoldersReadAsTheyDid(t *testing.T) {
	var now reading
	kept := reading{}
	for name, archive := range archives(t) {
		now = read(t, archive)
		was := archive.reading(t)
		for _, difference := range now.differences(was) {
			t.Errorf("in %s, %s", name, difference)
		}
		for field, values := range was {
			if name, ok := renamed[field]; ok {
				field = name
			}
			for place, value := range values {
				if value != random {
					kept.add(t, field, name+"/"+place, value)
				}
			}
		}
	}
	// A field that is always zero could be dropped unseen, and two that are always equal could be swapped.
	fields := slices.Sorted(maps.Keys(now))
	for i, field := range fields {
		if len(kept[field]) == 0 {
			t.Errorf("%s is zero in every kept folder; if it is stored, %s, and if not, leave it out of storedFields", field, remedy)
			continue
		}
		for _, other := range fields[:i] {
			if maps.Equal(kept[field], kept[other]) {
				t.Errorf("%s equals %s in every kept folder; %s", field, other, remedy)
			}
		}
	}
}

func TestAReadingShowsWhatIsLostChangedOrAdded(t *testing.T) {
	type item struct{ a, b int }
	readingOf := func(items ...item) reading {
		r := reading{}
		r.add(t, "items", "here", items)
		return r
	}
	kept := readingOf(item{1, 2})
	for want, now := range map[int][]reading{
		0: {readingOf(item{1, 2})},
		1: {readingOf(item{1, 0}), readingOf(item{1, 2}, item{3, 0})},
		2: {readingOf(item{2, 1}), readingOf(), {}},
	} {
		for _, r := range now {
			if found := r.differences(kept); len(found) != want {
				t.Errorf("%v differs from %v in %q, want %d differences", r, kept, found, want)
			}
		}
	}
}
