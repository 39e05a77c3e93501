package client_test

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/client"
)

var typedUUID = [16]byte{0x12, 0x3e, 0x45, 0x67, 0xe8, 0x9b, 0x12, 0xd3, 0xa4, 0x56, 0x42, 0x66, 0x14, 0x17, 0x40, 0x00}

// typedBytes checks that v and the bytes stand for each other, and that Append appends.
func typedBytes[T any](t *testing.T, s client.Serializer[T], v T, want string) {
	t.Helper()
	for _, prefix := range [][]byte{nil, []byte("prefix")} {
		if got, err := s.Append(prefix, "t", nil, v); err != nil || got == nil || string(got) != string(prefix)+want {
			t.Errorf("Append(%q, %v) = %#v, %v; want it to add %q", prefix, v, got, err, want)
		}
	}
	if got, err := s.Decode([]byte(want), "t", nil); err != nil || !reflect.DeepEqual(got, v) {
		t.Errorf("Decode(%q) = %#v, %v; want %#v", want, got, err, v)
	}
}

func typedRefuses[T any](t *testing.T, s client.Serializer[T], data, want string) {
	t.Helper()
	if got, err := s.Decode([]byte(data), "t", nil); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("Decode(%q) = %v, %v; want an error with %q", data, got, err, want)
	}
}

func TestBuiltInSerializersWriteJavasBytes(t *testing.T) {
	typedBytes(t, client.Bytes, []byte{0, 0xff}, "\x00\xff")
	typedBytes(t, client.Bytes, []byte{}, "")
	typedBytes(t, client.String, "é€", "\xc3\xa9\xe2\x82\xac")
	typedBytes(t, client.String, "", "")
	typedBytes(t, client.Int16, -2, "\xff\xfe")
	typedBytes(t, client.Int32, 0x01020304, "\x01\x02\x03\x04")
	typedBytes(t, client.Int64, math.MinInt64+1, "\x80\x00\x00\x00\x00\x00\x00\x01")
	typedBytes(t, client.Float32, -1.5, "\xbf\xc0\x00\x00")
	typedBytes(t, client.Float64, 0.1, "\x3f\xb9\x99\x99\x99\x99\x99\x9a")
	typedBytes(t, client.Bool, true, "\x01")
	typedBytes(t, client.Bool, false, "\x00")
	typedBytes(t, client.UUID, typedUUID, "123e4567-e89b-12d3-a456-426614174000")

	if got, _ := client.Float64.Append(nil, "t", nil, math.NaN()); hex.EncodeToString(got) != "7ff8000000000000" {
		t.Errorf("NaN is written as %x", got)
	}
}

func TestBuiltInSerializersRefuseMalformedBytes(t *testing.T) {
	typedRefuses(t, client.Int16, "", "not 0")
	typedRefuses(t, client.Int32, "12345", "not 5")
	typedRefuses(t, client.Int64, "1234", "not 4")
	typedRefuses(t, client.Float32, "12345678", "not 8")
	typedRefuses(t, client.Float64, "1234", "not 4")
	typedRefuses(t, client.Bool, "", "not 0")
	typedRefuses(t, client.Bool, "\x02", "0 or 1")
	typedRefuses(t, client.UUID, string(typedUUID[:]), "not 16")
	typedRefuses(t, client.UUID, "123e4567+e89b-12d3-a456-426614174000", "not a UUID")
	typedRefuses(t, client.UUID, "123e4567-e89b-12d3-a456-42661417400g", "not a UUID")
	typedRefuses(t, client.JSON[typedOrder](), "", "unexpected end")
	typedRefuses(t, client.JSON[typedOrder](), `{"id":"a"} x`, "invalid character")
	typedRefuses(t, client.JSON[*typedOrder](), "null", "found null")
}

func TestJSONWritesWhatMarshalDoes(t *testing.T) {
	order := typedOrder{ID: "<é>\n", Cents: 12}
	want, err := json.Marshal(order)
	typedOK(t, err)
	typedBytes(t, client.JSON[typedOrder](), order, string(want))
	typedBytes(t, client.JSON[*typedOrder](), &order, string(want))
}

func TestJSONIsNullOnlyForANilPointer(t *testing.T) {
	if got, err := client.JSON[*typedOrder]().Append([]byte{}, "t", nil, nil); got != nil || err != nil {
		t.Errorf("a nil pointer gives %q, %v", got, err)
	}
	typedBytes(t, client.JSON[[]int](), nil, "null")
	typedBytes(t, client.JSON[map[string]int](), nil, "null")
	typedBytes(t, client.JSON[any](), nil, "null")
}

func TestJSONGoesOnAfterAValueThatItCannotWrite(t *testing.T) {
	s := client.JSON[float64]()
	if got, err := s.Append(nil, "t", nil, math.Inf(1)); err == nil {
		t.Errorf("infinity is written as %q", got)
	}
	typedBytes(t, s, 1.5, "1.5")
}

func typedWritesBack[T any](t *testing.T, s client.Serializer[T], data []byte, equal func(a, b []byte) bool) {
	if v, err := s.Decode(data, "t", nil); err == nil {
		if again, err := s.Append(nil, "t", nil, v); err != nil || !equal(again, data) {
			t.Errorf("%q is read as %v, which is written as %q, %v", data, v, again, err)
		}
	}
}

func FuzzSerializersWriteBackWhatTheyAccept(f *testing.F) {
	for _, seed := range []string{"", "\x01", "ab", "abcd", "abcdefgh", "123E4567-e89b-12d3-a456-426614174000"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		typedWritesBack(t, client.String, data, bytes.Equal)
		typedWritesBack(t, client.Int16, data, bytes.Equal)
		typedWritesBack(t, client.Int32, data, bytes.Equal)
		typedWritesBack(t, client.Int64, data, bytes.Equal)
		typedWritesBack(t, client.Float32, data, bytes.Equal)
		typedWritesBack(t, client.Bool, data, bytes.Equal)
		typedWritesBack(t, client.UUID, data, bytes.EqualFold)
	})
}
