// Package protobuf serializes the keys or values of a [client.Topic] as Protocol Buffers. It is a package
// of its own so that a program without them does not link their runtime.
//
// A record holds the bare message, without the prefix that a schema registry's serializers add.
package protobuf

import (
	"fmt"
	"reflect"

	"google.golang.org/protobuf/proto"

	"github.com/klamm-io/klamm/client"
)

// Serializer returns a serializer for a generated message type, such as *orderpb.Order.
//
// A nil message is null: a tombstone, if it is the value. A message with no field set is empty, which is
// not null. Maps are written in a fixed order, so that equal keys of one program share a partition, but
// protobuf does not promise equal bytes across languages or versions.
//
// It panics if M is an interface, which does not say what to decode.
func Serializer[M proto.Message]() client.Serializer[M] {
	var none M
	if any(none) == nil {
		panic(fmt.Sprintf("protobuf.Serializer: %v is an interface; name a generated message type", reflect.TypeFor[M]()))
	}
	return serializer[M]{}
}

type serializer[M proto.Message] struct{}

func (serializer[M]) Append(dst []byte, _ string, _ []client.Header, m M) ([]byte, error) {
	if !m.ProtoReflect().IsValid() {
		return nil, nil
	}
	if dst == nil {
		dst = []byte{} // An empty message must not come out as null.
	}
	return proto.MarshalOptions{Deterministic: true}.MarshalAppend(dst, m)
}

func (serializer[M]) Decode(data []byte, _ string, _ []client.Header) (M, error) {
	var none M
	m := none.ProtoReflect().New().Interface().(M)
	if err := proto.Unmarshal(data, m); err != nil {
		return none, err
	}
	return m, nil
}
