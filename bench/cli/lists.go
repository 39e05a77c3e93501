package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/klamm-io/klamm/bench/internal/harness"
	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/rig"
)

const (
	largeTopics    = 100
	partitionsEach = 100
	groupsEach     = 10
	listTarget     = 30
	answerTarget   = 1.0 // Seconds.
)

// listTopics compares the launch of the two tools, on a cluster with a few topics.
func listTopics(ctx context.Context, r *runner) error {
	return r.withNode(ctx, func(n *node) error {
		var specs []client.TopicSpec
		for i := range 10 {
			specs = append(specs, client.TopicSpec{Name: topicName(i), Partitions: transferPartitions})
		}
		if err := n.admin.CreateTopics(ctx, specs...); err != nil {
			return err
		}
		commands := [][]string{r.klammCommand(n, "topic", "list"), nil}
		if !r.quick {
			java, javaErr := rig.Java()
			classpath, err := rig.KafkaClasspath(ctx, "")
			if err := errors.Join(javaErr, err); err != nil {
				return err
			}
			// The flags are those of kafka-topics.sh.
			commands[1] = []string{java, "-Xmx256M", "-XX:+UseG1GC", "-cp", classpath, "org.apache.kafka.tools.TopicCommand", "--list", "--bootstrap-server", n.Addr}
		}
		medians, err := r.inTurns("topic list", commands, func(words []string) (reading, error) { return n.timeAnswer(ctx, words, topicName(9)) })
		if err != nil {
			return err
		}
		row := []string{"`topic list`", harness.Seconds(medians[0].elapsed), "", harness.Verdict(medians[1].elapsed/medians[0].elapsed, listTarget)}
		if !math.IsNaN(medians[1].elapsed) {
			row[2] = harness.Seconds(medians[1].elapsed)
		}
		r.listings = append(r.listings, row)
		return nil
	})
}

func topicName(i int) string { return fmt.Sprintf("topic-%03d", i) }

// A question is a command, or a page if it begins with a slash, and some text that its answer must have.
type question struct{ asked, want string }

var questions = []question{
	{"topic list", "topic-000"},
	{"topic list --json", "topic-000"},
	{"topic describe topic-000", "group-0009"},
	{"topic sizes", "topic-000"},
	{"group list", "group-0009"},
	{"group lag", "group-0009"},
	{"group lag --json", "group-0009"},
	{"group describe group-0000", "topic-000"},
	{"txn list", ""},
	{"txn open", ""},
	{"health", "healthy"},
	{"cluster status", "127.0.0.1"},
	{"find topic-000 --from -1", "partition=99 offset=2"},
	{"/", "127.0.0.1"},
	{"/topics", "topic-000"},
	{"/topics/topic-000", "group-0009"},
	{"/topics/topic-000/configs", "retention.ms"},
	{"/topics/topic-000/records", "record-2"},
	{"/groups", "group-0"},
	{"/group?name=group-0000", "topic-000"},
	{"/transactions", ""},
	{"/metrics", "group-0009"},
}

// topics returns how many are in a share of the large cluster.
func (r *runner) topics(share float64) int { return max(1, int(math.Round(share*r.scale*largeTopics))) }

// measureScale asks every question of a large cluster, and of one a tenth its size.
func measureScale(ctx context.Context, r *runner) error {
	rows := make([][]string, len(questions))
	for i, q := range questions {
		rows[i] = []string{"`" + q.asked + "`", "", "", harness.Limit("1 s", true)}
	}
	return r.withNode(ctx, func(n *node) error {
		have := 0
		for column, topics := range []int{r.topics(0.1), r.topics(1)} {
			if err := n.populate(ctx, have, topics); err != nil {
				return err
			}
			have = topics
			for i, q := range questions {
				var seconds []float64
				for range r.Rounds {
					got, err := r.ask(ctx, n, q)
					if err != nil {
						return err
					}
					r.Logf("%d topics, %s: %v", topics, q.asked, got)
					seconds = append(seconds, got.elapsed)
				}
				slowest := harness.Quantile(seconds, 1)
				rows[i][1+column] = fmt.Sprintf("%s (%s)", harness.Seconds(harness.Quantile(seconds, 0.5)), harness.Seconds(slowest))
				if slowest >= answerTarget {
					rows[i][3] = harness.Limit("1 s", false)
				}
			}
		}
		r.scales = rows
		return nil
	})
}

// populate adds the topics from first up to end. Each partition gets three batches of one record, and each
// group stands after the first or the second, so that its lag has an age of its own.
func (n *node) populate(ctx context.Context, first, end int) error {
	var specs []client.TopicSpec
	for i := first; i < end; i++ {
		specs = append(specs, client.TopicSpec{Name: topicName(i), Partitions: partitionsEach})
		if err := n.admin.CreateTopics(ctx, specs[len(specs)-1]); err != nil {
			return err
		}
	}
	producer, err := client.NewProducer(client.ProducerConfig{Brokers: []string{n.Addr}})
	if err != nil {
		return err
	}
	for offset := range 3 {
		for _, spec := range specs {
			for p := range int32(partitionsEach) {
				producer.Send(ctx, client.Record{Topic: spec.Name, Partition: client.InPartition(p), Value: fmt.Append(nil, "record-", offset)})
			}
		}
		err = errors.Join(err, producer.Flush(ctx))
	}
	if err = errors.Join(err, producer.Close(ctx)); err != nil {
		return err
	}
	var commits errgroup.Group
	commits.SetLimit(16)
	for group := first * groupsEach; group < end*groupsEach; group++ {
		offsets := client.Offsets{}
		for p := range int32(partitionsEach) {
			offsets[client.TopicPartition{Topic: topicName(group / groupsEach), Partition: p}] = int64(1 + group%2)
		}
		commits.Go(func() error { return n.admin.SetOffsets(ctx, fmt.Sprintf("group-%04d", group), offsets) })
	}
	return commits.Wait()
}

func (r *runner) ask(ctx context.Context, n *node, q question) (reading, error) {
	if !strings.HasPrefix(q.asked, "/") {
		return n.timeAnswer(ctx, r.klammCommand(n, strings.Fields(q.asked)...), q.want)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+n.console+q.asked, http.NoBody)
	if err != nil {
		return reading{}, err
	}
	brokerBefore, began := harness.CPUSeconds(n.PID()), time.Now()
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return reading{}, err
	}
	defer resp.Body.Close()
	page, err := io.ReadAll(resp.Body)
	got := reading{elapsed: time.Since(began).Seconds(), brokerCPU: harness.CPUSeconds(n.PID()) - brokerBefore}
	if err == nil && (resp.StatusCode != http.StatusOK || !bytes.Contains(page, []byte(q.want))) {
		err = fmt.Errorf("%s has the status %d, and should have %q: %.2000s", q.asked, resp.StatusCode, q.want, page)
	}
	return got, err
}

func (n *node) timeAnswer(ctx context.Context, words []string, want string) (reading, error) {
	var answer bytes.Buffer
	got, err := n.time(ctx, words, nil, &answer)
	if err == nil && !bytes.Contains(answer.Bytes(), []byte(want)) {
		err = fmt.Errorf("%.200q should print %q: %.2000s", words, want, &answer)
	}
	return got, err
}
