package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klamm-io/klamm/bench/internal/harness"
	"github.com/klamm-io/klamm/client"
)

const (
	transferPartitions = 6
	sourceTopic        = "source"
	// kcat's acks=all and read_committed are its defaults, as they are klamm's. Unlike klamm, it checks no checksums.
	kcatProduce = "-P -X enable.idempotence=true"
	kcatConsume = "-C -e -q"
	// By default kcat waits whenever 100,000 records are queued, and half a second to learn of the end.
	produceTuning = "-X queue.buffering.max.messages=1000000 -X batch.num.messages=100000"
	consumeTuning = "-X queued.min.messages=10000000 -X queued.max.messages.kbytes=2097151 -X fetch.wait.max.ms=10"
)

// A transfer moves the input into a topic, or out of one.
type transfer struct {
	title       string
	klamm, kcat string // Their arguments, but for the broker and the topic. With none, kcat cannot do it.
	json        bool
	target      float64
}

var (
	producePlain = transfer{title: "Produce", klamm: "produce", kcat: kcatProduce, target: 2}
	produceKeyed = transfer{title: "Produce with keys", klamm: "produce -K " + separator, kcat: kcatProduce + " -K " + separator, target: 2}
	produceJSON  = transfer{title: "Produce from JSON, a fifth of the lines", klamm: "produce --json", json: true}
	consumePlain = transfer{title: "Consume to a file", klamm: "consume --exit", kcat: kcatConsume, target: 2}
	consumeJSON  = transfer{title: "Consume as JSON, a fifth of the lines", klamm: "consume --exit --json", kcat: kcatConsume + " -J", json: true, target: 2}
)

// share is how much of the input it takes. JSON is slow enough that a fifth shows the rate.
func (t transfer) share() float64 {
	if t.json {
		return 0.2
	}
	return 1
}

func (t transfer) produces() bool { return strings.HasPrefix(t.klamm, "produce") }

func (t transfer) run(ctx context.Context, r *runner) error {
	if err := r.writeInput(r.scale * t.share() * inputBytes); err != nil {
		return err
	}
	return r.withNode(ctx, func(n *node) error {
		input, err := t.prepare(ctx, r, n)
		if err != nil {
			return err
		}
		topics := 0
		medians, err := r.inTurns(t.title, t.commands(r, n), func(words []string) (reading, error) {
			if topics++; t.produces() {
				return r.timeProduce(ctx, n, words, input, fmt.Sprint("target-", topics))
			}
			return r.timeConsume(ctx, n, words, t.json)
		})
		if err == nil {
			r.transfers = append(r.transfers, t.row(medians))
		}
		return err
	})
}

// commands returns those of klamm, kcat and tuned kcat. The topic is to follow each.
func (t transfer) commands(r *runner, n *node) [][]string {
	commands := [][]string{r.klammCommand(n, strings.Fields(t.klamm)...), nil, nil}
	if t.kcat != "" && !r.quick {
		tuning := consumeTuning
		if t.produces() {
			tuning = produceTuning
		}
		commands[1] = strings.Fields(fmt.Sprint("kcat -b ", n.Addr, " ", t.kcat, " -t"))
		commands[2] = strings.Fields(fmt.Sprint("kcat -b ", n.Addr, " ", t.kcat, " ", tuning, " -t"))
	}
	return commands
}

// prepare fills the source topic if the transfer needs it, and returns the file that it would send.
func (t transfer) prepare(ctx context.Context, r *runner, n *node) (input string, _ error) {
	if t.produces() && !t.json {
		return r.inputPath(), nil
	}
	if err := n.admin.CreateTopics(ctx, client.TopicSpec{Name: sourceTopic, Partitions: transferPartitions}); err != nil {
		return "", err
	}
	if _, err := n.time(ctx, r.klammCommand(n, "produce", sourceTopic, r.inputPath()), nil, nil); err != nil || !t.produces() {
		return "", err
	}
	_, err := r.timeConsume(ctx, n, consumeJSON.commands(r, n)[0], true)
	return r.outputPath(), err
}

func (r *runner) outputPath() string { return filepath.Join(r.Dir, "output") }

func (r *runner) timeProduce(ctx context.Context, n *node, words []string, input, topic string) (reading, error) {
	file, err := os.Open(input)
	if err != nil {
		return reading{}, err
	}
	defer file.Close()
	if err := errors.Join(n.admin.CreateTopics(ctx, client.TopicSpec{Name: topic, Partitions: transferPartitions}), r.settle()); err != nil {
		return reading{}, err
	}
	got, err := n.time(ctx, slices.Concat(words, []string{topic}), file, nil)
	if err != nil {
		return reading{}, err
	}
	return got, errors.Join(n.checkTopic(ctx, topic, r.lines), n.admin.DeleteTopics(ctx, topic))
}

func (r *runner) timeConsume(ctx context.Context, n *node, words []string, isJSON bool) (reading, error) {
	file, err := os.Create(r.outputPath())
	if err != nil {
		return reading{}, err
	}
	defer file.Close()
	if err := r.settle(); err != nil {
		return reading{}, err
	}
	got, err := n.time(ctx, slices.Concat(words, []string{sourceTopic}), nil, file)
	if err != nil {
		return reading{}, err
	}
	return got, checkFile(file.Name(), r.lines, isJSON)
}

func (r *runner) settle() error { return harness.Settle(int(r.prefaultGB * 1e9)) }

func (t transfer) row(medians []reading) []string {
	row := []string{t.title}
	for _, m := range medians {
		if row = append(row, ""); !math.IsNaN(m.elapsed) {
			row[len(row)-1] = m.String()
		}
	}
	for _, peer := range medians[1:] {
		row = append(row, harness.Verdict(peer.elapsed/medians[0].elapsed, t.target))
	}
	return row
}
