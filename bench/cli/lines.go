package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/klamm-io/klamm/bench/internal/harness"
	"github.com/klamm-io/klamm/client"
)

const (
	inputBytes = 1e9
	lineBytes  = 100 // With the newline.
	separator  = "="
)

var hashSeed = maphash.MakeSeed()

// A digest stands for some lines, in whatever order.
type digest struct {
	lines int64
	sum   uint64
}

func (d *digest) add(line []byte) { d.lines, d.sum = d.lines+1, d.sum+maphash.Bytes(hashSeed, line) }

func (d *digest) check(want *digest) error {
	if *d != *want {
		return fmt.Errorf("the %d lines that came out are not the %d that went in", d.lines, want.lines)
	}
	return nil
}

func (r *runner) inputPath() string { return filepath.Join(r.Dir, "lines") }

// writeInput makes the file of lines, unless it has that size. Each has a key, the separator, and a value.
func (r *runner) writeInput(bytes float64) error {
	count := max(1, int64(bytes/lineBytes))
	if r.lines != nil && r.lines.lines == count {
		return nil
	}
	r.lines = nil
	file, err := os.Create(r.inputPath())
	if err != nil {
		return err
	}
	var (
		line   []byte
		lines  digest
		out    = bufio.NewWriterSize(file, 1<<20)
		random = rand.New(rand.NewPCG(1, 1))
	)
	for range count {
		line = harness.AppendEvent(line[:0], random, lineBytes-1)
		line[harness.KeyBytes] = separator[0]
		lines.add(line)
		_, _ = out.Write(append(line, '\n')) // Flush has the error.
	}
	if err := errors.Join(out.Flush(), file.Close()); err != nil {
		return err
	}
	r.lines = &lines
	return nil
}

// checkFile wants the input's lines in a file, each as it is or as the value in a line of JSON.
func checkFile(path string, want *digest, isJSON bool) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	var got digest
	lines := bufio.NewScanner(bufio.NewReaderSize(file, 1<<20))
	for lines.Scan() {
		if isJSON {
			got.add(valueIn(lines.Bytes()))
		} else {
			got.add(lines.Bytes())
		}
	}
	return errors.Join(lines.Err(), got.check(want))
}

// valueIn returns the value in a line of klamm's or kcat's JSON, whose only escapes are those of quotes.
func valueIn(line []byte) []byte {
	_, rest, found := bytes.Cut(line, []byte(`"value":"`))
	if !found {
		_, rest, _ = bytes.Cut(line, []byte(`"payload":"`))
	}
	value := rest[:0]
	for i := 0; i < len(rest) && rest[i] != '"'; i++ {
		if rest[i] == '\\' && i+1 < len(rest) {
			i++
		}
		value = append(value, rest[i])
	}
	return value
}

// checkTopic wants the input's lines in a topic, each as a value, or split into a key and a value.
func (n *node) checkTopic(ctx context.Context, topic string, want *digest) error {
	ends, err := n.admin.EndOffsets(ctx, topic)
	if err != nil {
		return err
	}
	var stored int64
	for _, end := range ends {
		stored += end
	}
	if stored != want.lines {
		return fmt.Errorf("the topic has %d records, want %d", stored, want.lines)
	}
	consumer, err := client.NewConsumer(client.ConsumerConfig{Brokers: []string{n.Addr}, Topics: []string{topic}})
	if err != nil {
		return err
	}
	defer func() { _ = consumer.Close(ctx) }() // It has nothing to commit.
	var got digest
	var line []byte
	for m, err := range consumer.Records(ctx) {
		if err != nil {
			return err
		}
		if line = line[:0]; m.Key != nil {
			line = append(append(line, m.Key...), separator...)
		}
		line = append(line, m.Value...)
		if got.add(line); got.lines == stored {
			break
		}
	}
	return got.check(want)
}
