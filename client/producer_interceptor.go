package client

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"
)

// ProducerInterceptor sees each record on its way out, and then its outcome. It must be safe for
// concurrent use. If it is also an [io.Closer], closing the producer closes it. An error or a panic
// in a hook is logged, and the send goes on as if that hook had not run.
type ProducerInterceptor interface {
	// OnSend runs once for each record, on the goroutine that sends it, before serialization. It gets
	// the results of the previous interceptor, and may replace any field. It may add to Headers and
	// replace entries, but must not change the bytes that the record points to. It returns ctx, or one
	// derived from it that carries values to OnOutcome.
	OnSend(ctx context.Context, r Outgoing) (context.Context, Outgoing, error)
	// OnOutcome runs once for each record that OnSend was offered, before its callback, and under the
	// same terms (see [Producer.SendFunc]). The ctx is the last that OnSend returned, and may have ended.
	OnOutcome(ctx context.Context, meta Metadata, err error)
}

// Outgoing is a record before serialization.
type Outgoing struct {
	Topic     string
	Partition Partition
	// Key and Value hold the K and V of a [Topic], or the []byte of a [Record]. Nil is null.
	// A replacement must be of the same type, or nil.
	Key, Value any
	Headers    []Header
	Timestamp  time.Time
}

// intercept puts r through the interceptors, and returns the context for its outcome. Only here are its key and value boxed.
func intercept[K, V any](ctx context.Context, p *Producer, r *typedRecord[K, V]) context.Context {
	out := Outgoing{Topic: r.topic, Partition: r.partition, Headers: r.headers, Timestamp: r.timestamp}
	out.Key, out.Value = r.boxed()
	for _, interceptor := range p.interceptors {
		derived, next, ok := p.callOnSend(ctx, interceptor, out)
		if !ok {
			continue
		}
		key, isKey := next.Key.(K)
		value, isValue := next.Value.(V)
		if !isKey && next.Key != nil || !isValue && next.Value != nil {
			p.logHookFailure("OnSend", interceptor,
				fmt.Errorf("it returned a %T key and a %T value for a record of %T and %T", next.Key, next.Value, key, value))
			continue
		}
		ctx, out = cmp.Or(derived, ctx), next
		*r = typedRecord[K, V]{
			topic: out.Topic, partition: out.Partition, key: key, value: value, nullKey: !isKey, nullValue: !isValue,
			headers: out.Headers, timestamp: out.Timestamp,
		}
	}
	return ctx
}

func (p *Producer) callOnSend(ctx context.Context, interceptor ProducerInterceptor, r Outgoing) (_ context.Context, _ Outgoing, ok bool) {
	defer p.survive("OnSend", interceptor)
	r.Headers = slices.Clone(r.Headers) // They are the caller's, or the last good record's.
	ctx, r, err := interceptor.OnSend(ctx, r)
	if err != nil {
		p.logHookFailure("OnSend", interceptor, err)
	}
	return ctx, r, err == nil
}

func (p *Producer) callOnOutcome(ctx context.Context, interceptor ProducerInterceptor, meta Metadata, err error) {
	defer p.survive("OnOutcome", interceptor)
	interceptor.OnOutcome(ctx, meta, err)
}
