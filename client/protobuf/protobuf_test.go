package protobuf_test

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/client/protobuf"
)

var texts = protobuf.Serializer[*wrapperspb.StringValue]()

func ExampleSerializer() {
	greetings := client.NewTopic("greetings", client.NoKey, protobuf.Serializer[*wrapperspb.StringValue]())
	m, err := greetings.Decode(client.RawMessage{Value: []byte("\x0a\x05hello")})
	fmt.Println(m.Value.GetValue(), err)
	// Output: hello <nil>
}

func TestMessageIsAppendedWithoutAllocating(t *testing.T) {
	dst, m := append(make([]byte, 0, 64), "prefix"...), wrapperspb.String("hello")
	allocations := testing.AllocsPerRun(100, func() {
		if got, err := texts.Append(dst, "t", nil, m); err != nil || string(got) != "prefix\x0a\x05hello" {
			t.Fatalf("got %q, %v", got, err)
		}
	})
	if allocations != 0 {
		t.Errorf("got %v allocations", allocations)
	}
}

func TestOnlyANilMessageIsNull(t *testing.T) {
	for _, dst := range [][]byte{nil, {}} {
		if got, err := texts.Append(dst, "t", nil, nil); got != nil || err != nil {
			t.Errorf("a nil message gives %#v, %v", got, err)
		}
		if got, err := texts.Append(dst, "t", nil, &wrapperspb.StringValue{}); got == nil || len(got) > 0 || err != nil {
			t.Errorf("an empty message gives %#v, %v", got, err)
		}
	}
	if got, err := texts.Decode([]byte{}, "t", nil); got == nil || err != nil {
		t.Errorf("empty bytes give %v, %v", got, err)
	}
}

func TestEqualMapsGiveEqualBytes(t *testing.T) {
	m := &structpb.Struct{Fields: map[string]*structpb.Value{}}
	for i := range 50 {
		m.Fields[fmt.Sprint(i)] = structpb.NewBoolValue(true)
	}
	s := protobuf.Serializer[*structpb.Struct]()
	first, _ := s.Append(nil, "t", nil, m)
	for range 10 {
		if again, err := s.Append(nil, "t", nil, m); err != nil || string(again) != string(first) {
			t.Fatalf("got %q, %v after %q", again, err, first)
		}
	}
}

func TestInvalidMessagesAreErrorsBothWays(t *testing.T) {
	if got, err := texts.Append(nil, "t", nil, wrapperspb.String("\xff")); err == nil {
		t.Errorf("text that is not UTF-8 gives %q", got)
	}
	if got, err := texts.Decode([]byte("\x0a\x05hel"), "t", nil); got != nil || err == nil {
		t.Errorf("a cut message gives %v, %v", got, err)
	}
}

func TestInterfaceTypeIsRefusedAtOnce(t *testing.T) {
	defer func() {
		if cause := fmt.Sprint(recover()); !strings.Contains(cause, "name a generated message type") {
			t.Errorf("got panic %s", cause)
		}
	}()
	protobuf.Serializer[proto.Message]()
}
