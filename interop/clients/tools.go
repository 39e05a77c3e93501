package clients

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// nullMarker stands for null in the console tools' input and output.
const nullMarker = "<null>"

// Tools are Kafka's command-line tools.
type Tools struct {
	java       program
	flag, addr string // How to reach the cluster.
	share      bool
}

// NewTools installs the tools if need be, and points them at a broker.
func NewTools(ctx context.Context, addr string) (Tools, error) {
	java, classpath, err := jvm(ctx)
	return Tools{java: append(java, classpath), flag: "--bootstrap-server", addr: addr}, err
}

// AtController returns tools that ask a controller listener, in place of a broker.
func (t Tools) AtController(addr string) Tools {
	return Tools{java: t.java, flag: "--bootstrap-controller", addr: addr}
}

// tool takes a class name below org.apache.kafka.tools.
func (t Tools) tool(class string) program {
	return slices.Concat(t.java, program{"org.apache.kafka.tools." + class})
}

// Run runs the tool with the given class name against the broker, and returns its output.
func (t Tools) Run(ctx context.Context, class string, args ...string) (string, error) {
	at := 0
	if class == "ClusterTool" { // It alone takes the address after its subcommand.
		at = 1
	}
	return t.tool(class).run(ctx, "", slices.Insert(args, at, t.flag, t.addr)...)
}

// DumpLog runs kafka-dump-log, which reads files and needs no broker.
func (t Tools) DumpLog(ctx context.Context, args ...string) (string, error) {
	return t.tool("DumpLogSegments").run(ctx, "", args...)
}

// Produce runs kafka-console-producer.
func (t Tools) Produce(ctx context.Context, topic, codec string, records []Record) error {
	var input strings.Builder
	for _, r := range records {
		var headers []string
		for _, h := range r.Headers {
			headers = append(headers, h.Key+":"+h.Value)
		}
		fmt.Fprintf(&input, "%s\t%s\t%s\n",
			cmp.Or(strings.Join(headers, ","), nullMarker), textOr(r.Key, nullMarker), textOr(r.Value, nullMarker))
	}
	_, err := t.tool("ConsoleProducer").run(ctx, input.String(),
		"--bootstrap-server", t.addr, "--topic", topic, "--compression-codec", codec,
		"--reader-property", "parse.key=true", "--reader-property", "parse.headers=true",
		"--reader-property", "null.marker="+nullMarker)
	return err
}

// Consume runs kafka-console-consumer.
func (t Tools) Consume(ctx context.Context, topic, group string, emit func(Record)) error {
	args := []string{"--bootstrap-server", t.addr, "--topic", topic, "--group", group}
	for _, property := range []string{
		"print.partition=true", "print.offset=true", "print.headers=true", "print.key=true", "null.literal=" + nullMarker,
	} {
		args = append(args, "--formatter-property", property)
	}
	if t.share {
		return t.tool("consumer.ConsoleShareConsumer").consume(ctx, "", args, parseConsoleRecord, emit)
	}
	return t.tool("consumer.ConsoleConsumer").consume(ctx, "", append(args, "--from-beginning"), parseConsoleRecord, emit)
}

// Sharing returns a client whose Consume runs kafka-console-share-consumer.
func (t Tools) Sharing() Client {
	t.share = true
	return t
}

func parseConsoleRecord(line string) (r Record, err error) {
	fields := strings.Split(line, "\t")
	if len(fields) != 5 {
		return r, errors.New("want partition, offset, headers, key and value")
	}
	if fields[2] != "NO_HEADERS" {
		for header := range strings.SplitSeq(fields[2], ",") {
			key, value, _ := strings.Cut(header, ":")
			r.Headers = append(r.Headers, Header{key, value})
		}
	}
	if fields[3] != nullMarker {
		r.Key = &fields[3]
	}
	if fields[4] != nullMarker {
		r.Value = &fields[4]
	}
	_, err = fmt.Sscanf(line, "Partition:%d\tOffset:%d", &r.Partition, &r.Offset)
	return r, err
}

// CreateTopic runs kafka-topics.
func (t Tools) CreateTopic(ctx context.Context, topic string, partitions int32, key, value string) error {
	_, err := t.Run(ctx, "TopicCommand", "--create", "--topic", topic,
		"--partitions", strconv.Itoa(int(partitions)), "--config", key+"="+value)
	return err
}

// GrowTopic runs kafka-topics.
func (t Tools) GrowTopic(ctx context.Context, topic string, partitions int32) error {
	_, err := t.Run(ctx, "TopicCommand", "--alter", "--topic", topic, "--partitions", strconv.Itoa(int(partitions)))
	return err
}

// SetConfig runs kafka-configs.
func (t Tools) SetConfig(ctx context.Context, topic, key, value string) error {
	_, err := t.Run(ctx, "ConfigCommand", "--alter", "--topic", topic, "--add-config", key+"="+value)
	return err
}

// Config runs kafka-configs.
func (t Tools) Config(ctx context.Context, topic, key string) (string, error) {
	output, err := t.Run(ctx, "ConfigCommand", "--describe", "--topic", topic)
	_, rest, _ := strings.Cut(output, "  "+key+"=")
	value, _, _ := strings.Cut(rest, " ")
	return value, err
}

var topicSummary = regexp.MustCompile(`(?m)^Topic: (\S+)\t.*PartitionCount: (\d+)`)

// Topics runs kafka-topics.
func (t Tools) Topics(ctx context.Context) (map[string]int, error) {
	output, err := t.Run(ctx, "TopicCommand", "--describe")
	counts := map[string]int{}
	for _, match := range topicSummary.FindAllStringSubmatch(output, -1) {
		counts[match[1]], _ = strconv.Atoi(match[2]) // The pattern admits only digits.
	}
	return counts, err
}

// DeleteTopic runs kafka-topics.
func (t Tools) DeleteTopic(ctx context.Context, topic string) error {
	_, err := t.Run(ctx, "TopicCommand", "--delete", "--topic", topic)
	return err
}
