package client

import (
	"encoding/json"
	"fmt"
	"reflect"
	"sync"
)

// JSON returns a serializer that follows the rules of [encoding/json]. Writing a struct of plain
// fields allocates nothing.
//
// If T is a pointer, nil is a null key or a tombstone, and nothing else is read as nil: the text
// "null" is an error. A nil map or slice is not a tombstone, and is written as that text.
func JSON[T any]() Serializer[T] {
	return &jsonSerializer[T]{isPointer: reflect.TypeFor[T]().Kind() == reflect.Pointer}
}

type jsonSerializer[T any] struct {
	isPointer bool
	encoders  sync.Pool // Of *jsonEncoder[T].
}

// jsonEncoder gives a value a place on the heap, which it would otherwise need anew for each record.
type jsonEncoder[T any] struct {
	*json.Encoder
	value T
	out   []byte
}

func (e *jsonEncoder[T]) Write(p []byte) (int, error) {
	e.out = append(e.out, p...)
	return len(p), nil
}

func (s *jsonSerializer[T]) Append(dst []byte, _ string, _ []Header, v T) ([]byte, error) {
	e, ok := s.encoders.Get().(*jsonEncoder[T])
	if !ok {
		e = new(jsonEncoder[T])
		e.Encoder = json.NewEncoder(e)
	}
	defer s.release(e)
	if e.value, e.out = v, dst; s.isNil(&e.value) {
		return nil, nil
	}
	if err := e.Encode(&e.value); err != nil {
		return nil, err
	}
	return e.out[:len(e.out)-1], nil // Encode ends with a newline.
}

func (s *jsonSerializer[T]) release(e *jsonEncoder[T]) {
	*e = jsonEncoder[T]{Encoder: e.Encoder}
	s.encoders.Put(e)
}

func (s *jsonSerializer[T]) Decode(data []byte, _ string, _ []Header) (T, error) {
	var v, zero T
	if err := json.Unmarshal(data, &v); err != nil {
		return zero, err
	}
	if s.isNil(&v) {
		return zero, fmt.Errorf("json: found null in place of a %T", v)
	}
	return v, nil
}

func (s *jsonSerializer[T]) isNil(v *T) bool {
	return s.isPointer && reflect.ValueOf(v).Elem().IsNil()
}
