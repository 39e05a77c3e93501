package interop

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/interop/clients"
)

// replacesMembers swaps a group's members for ours one at a time, and then
// lets one of the old kind back in, so that each side leads the other.
func replacesMembers(t *testing.T, b *broker, name string, theirs clients.Client) {
	const initial = 10
	tp, ours := b.createTopic(t, name, 6), clients.Klamm{Addr: b.Addr}
	writeUntilSettled := func(members int) {
		eventually(t, func() error {
			b.write(t, tp, 25)
			return b.settled(t, tp, members)
		})
	}
	b.write(t, tp, initial)
	old := []*member{join(t, theirs, tp), join(t, theirs, tp)}
	// Once every partition has a commit, the peer's one setting that is not its
	// default, where a new group starts, plays no part.
	eventually(t, func() error { return errors.Join(b.settled(t, tp, 2), b.committed(t, tp)) })

	var later []*member
	for _, leaving := range old {
		later = append(later, join(t, ours, tp))
		writeUntilSettled(3)
		left := inBackground(t, func(context.Context) { leaving.leave() })
		writeUntilSettled(2)
		left()
	}
	later = append(later, join(t, theirs, tp))
	writeUntilSettled(3)
	awaitRecords(t, b.write(t, tp, 5), later...)
	awaitRecords(t, tp.records(), slices.Concat(old, later)...)

	// A member that ignored the commits and started afresh would hide any gap.
	for _, m := range later {
		if slices.ContainsFunc(m.records(), func(r clients.Record) bool { return r.Offset < initial }) {
			t.Error("a member read records that were committed before it joined")
		}
	}
}

// tradesCodecs has both clients write in every codec, and both read it all.
func tradesCodecs(t *testing.T, b *broker, name string, theirs clients.Client) {
	tp, ours := b.createTopic(t, name, 1), clients.Klamm{Addr: b.Addr}
	var codecs []string
	for id := range uint8(5) {
		codec := clients.CodecName(id)
		for _, writer := range []clients.Client{ours, theirs} {
			records := sample(codec)
			must(t, writer.Produce(bounded(t), name, codec, records))
			for _, r := range records {
				tp.expect(0, r)
				codecs = append(codecs, codec)
			}
		}
	}
	for i, r := range b.read(t, name) {
		must(t, equal(fmt.Sprint("codec at offset ", i), clients.CodecName(r.Attrs.CompressionType()), codecs[i]))
	}

	awaitRecords(t, tp.records(), join(t, theirs, tp))
	for i, m := range take(t, b.newConsumer(t, client.ConsumerConfig{Topics: []string{name}}), len(codecs)) {
		mustBeSame(t, clients.FromKlamm(m), tp.log[0][i])
	}
}

func placesKeysAsJavaDoes(t *testing.T, b *broker, name string) {
	b.createTopic(t, name, 7)
	// The keys have every length modulo four, and bytes with the high bit set.
	records := []clients.Record{{Key: new("")}}
	for i := range 1000 {
		records = append(records, clients.Record{Key: new(fmt.Sprint(i, strings.Repeat("ü", i%5), strings.Repeat("✓", i%3)))})
	}
	must(t, b.peer(t, "java").Produce(bounded(t), name, "none", records))

	producer := b.newProducer(t)
	for _, m := range take(t, b.newConsumer(t, client.ConsumerConfig{Topics: []string{name}}), len(records)) {
		meta, err := producer.Send(bounded(t), client.Record{Topic: name, Key: m.Key}).Wait(bounded(t))
		must(t, errors.Join(err, equal(fmt.Sprintf("partition of key %q", m.Key), meta.Partition, m.Partition)))
	}
}

// literal is a value in Java's notation, with what our serializer writes for it.
type literal struct {
	class, text string
	write       func() ([]byte, error)
}

func literalOf[T any](class, text string, s client.Serializer[T], v T) literal {
	return literal{class, text, func() ([]byte, error) { return s.Append(nil, "topic", nil, v) }}
}

func TestSerializersWriteJavasBytes(t *testing.T) {
	literals := []literal{
		literalOf("String", "", client.String, ""),
		literalOf("String", "größer ✓ 𝄞", client.String, "größer ✓ 𝄞"),
		literalOf("Short", "-32767", client.Int16, -32767),
		literalOf("Integer", "-16909060", client.Int32, -16909060),
		literalOf("Long", "72623859790382856", client.Int64, 72623859790382856),
		literalOf("Long", "-9223372036854775808", client.Int64, math.MinInt64),
		literalOf("Float", "0.1", client.Float32, 0.1),
		literalOf("Float", "NaN", client.Float32, float32(math.NaN())),
		literalOf("Double", "0.1", client.Float64, 0.1),
		literalOf("Double", "-0.0", client.Float64, math.Copysign(0, -1)),
		literalOf("Double", "-Infinity", client.Float64, math.Inf(-1)),
		literalOf("Double", "NaN", client.Float64, math.NaN()),
		literalOf("Boolean", "true", client.Bool, true),
		literalOf("Boolean", "false", client.Bool, false),
		literalOf("UUID", "00AB0000-0000-0000-0000-0000000000FF", client.UUID, [16]byte{1: 0xab, 15: 0xff}),
	}
	var records []clients.Record
	for _, l := range literals {
		records = append(records, clients.Record{Key: &l.class, Value: &l.text})
	}
	want, err := clients.JavaBytes(bounded(t), records)
	must(t, errors.Join(err, equal("answers", len(want), len(literals))))
	for i, l := range literals {
		got, err := l.write()
		must(t, errors.Join(err, equal(l.class+" "+l.text, fmt.Sprintf("%x", got), fmt.Sprintf("%x", want[i]))))
	}
}
