package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm-io/klamm/internal/rig"
)

var (
	javaRows       = newEndToEndRows("Java client", "mean")
	librdkafkaRows = newEndToEndRows("librdkafka", "p50")
)

// throughJava runs Kafka's own performance tools, and takes each figure from their output, which leaves out the
// start of the JVM and the joining of the group.
func throughJava(ctx context.Context, t *trial) error {
	count, deliveries := max(2, int64(t.scaledInput(3e6))), max(1, int64(t.scaledInput(5000)))
	if err := errors.Join(t.prepareTopic(ctx, endToEndPartitions), t.settle(true)); err != nil {
		return err
	}
	got, err := t.runKafkaTool(ctx, count, `steady state records sent, ([\d.]+) records/sec`,
		"ProducerPerformance --num-records %d --warmup-records %d --record-size %d --throughput -1", count, count/3, endToEndRecordBytes)
	if err := errors.Join(err, t.expectRecords(ctx, count)); err != nil {
		return err
	}
	t.record(javaRows.produce, got)
	if err := t.settle(false); err != nil {
		return err
	}

	// The columns after the records are their rate, two times, and the rates in bytes and records once fetching began.
	if got, err = t.runKafkaTool(ctx, count, fmt.Sprintf(`, %d(?:, [\d.-]+){4}, ([\d.]+)\n`, count), "ConsumerPerformance --num-records %d", count); err != nil {
		return err
	}
	t.record(javaRows.consume, got)

	// It gives percentiles only in whole milliseconds.
	got, err = t.runKafkaTool(ctx, deliveries, `Avg latency: ([\d.]+) ms`,
		"EndToEndLatency --num-records %d --record-size %d --producer-acks all", deliveries, endToEndRecordBytes)
	if err := errors.Join(err, t.expectRecords(ctx, count+deliveries)); err != nil {
		return err
	}
	got.value /= 1000
	t.record(javaRows.latency, got)
	return nil
}

// runKafkaTool runs a tool that handles count records of the trial's topic, and returns the number that figure captures.
func (t *trial) runKafkaTool(ctx context.Context, count int64, figure, format string, args ...any) (reading, error) {
	java, err := rig.Java()
	if err != nil {
		return reading{}, err
	}
	classpath, err := rig.KafkaClasspath(ctx, "")
	if err != nil {
		return reading{}, err
	}
	cmd := exec.CommandContext(ctx, java, "-Duser.language=en", "-cp", classpath)
	cmd.Args = append(cmd.Args, strings.Fields("org.apache.kafka.tools."+fmt.Sprintf(format, args...))...)
	cmd.Args = append(cmd.Args, "--bootstrap-server", t.broker.addrs[0], "--topic", t.topic)
	stop := t.startStopwatch()
	out, err := rig.Output(cmd)
	if err != nil {
		return reading{}, err
	}
	match := regexp.MustCompile(figure).FindStringSubmatch(out)
	if match == nil {
		return reading{}, fmt.Errorf("%s printed nothing like %q:\n%s", cmd, figure, out)
	}
	value, err := strconv.ParseFloat(match[1], 64)
	return reading{value: value, brokerCPU: stop(count).brokerCPU}, err
}

// throughLibrdkafka times kcat as a whole process.
func throughLibrdkafka(ctx context.Context, t *trial) (err error) {
	count, line, name := max(1, int64(t.scaledInput(2e6))), append(endToEndValue(), '\n'), filepath.Join(t.Dir, "lines")
	defer func() { err = errors.Join(err, os.Remove(name)) }()
	if err := os.WriteFile(name, bytes.Repeat(line, int(count)), 0o600); err != nil {
		return err
	}
	if err := errors.Join(t.prepareTopic(ctx, endToEndPartitions), t.settle(true)); err != nil {
		return err
	}
	delivered, err := t.timeKcatDeliveries(ctx, line)
	if err != nil {
		return err
	}
	stop := t.startStopwatch()
	if _, err := rig.Output(t.kcat(ctx, "-P", "-l", name)); err != nil {
		return err
	}
	t.record(librdkafkaRows.produce, stop(count).reading(1))
	if err := t.expectRecords(ctx, delivered+count); err != nil {
		return err
	}
	return t.timeKcatCatchUp(ctx, name, line, delivered+count)
}

// timeKcatCatchUp has kcat write the topic to a file, which must then hold count lines. The file keeps this program
// from competing for the cores.
func (t *trial) timeKcatCatchUp(ctx context.Context, name string, line []byte, count int64) error {
	out, err := os.Create(name)
	if err != nil {
		return err
	}
	defer out.Close()
	if err := t.settle(true); err != nil {
		return err
	}
	// With its queue full, librdkafka stops fetching for up to a second, and those pauses would be most of the time.
	cmd := t.kcat(ctx, "-C", "-c", fmt.Sprint(count), "-X", "queued.min.messages=10000000", "-X", "queued.max.messages.kbytes=2097151")
	var complaints strings.Builder
	cmd.Stdout, cmd.Stderr = out, &complaints
	stop := t.startStopwatch()
	process, err := rig.StartProcess(cmd)
	if err == nil {
		err = process.Wait()
	}
	if err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, &complaints)
	}
	u := stop(count)
	if got, err := os.ReadFile(name); err != nil || !bytes.Equal(got, bytes.Repeat(line, int(count))) {
		return errors.Join(fmt.Errorf("kcat consumed %d bytes that differ from the %d lines produced", len(got), count), err)
	}
	t.record(librdkafkaRows.consume, u.reading(1))
	return nil
}

// timeKcatDeliveries passes a line from one kcat to another, over and over, and returns how often.
func (t *trial) timeKcatDeliveries(ctx context.Context, line []byte) (delivered int64, err error) {
	producer := t.kcat(ctx, "-P", "-X", "linger.ms=0") // The default of 5 ms would hide the broker.
	consumer := t.kcat(ctx, "-C", "-u")
	in, inErr := producer.StdinPipe()
	out, outErr := consumer.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return 0, err
	}
	for _, cmd := range []*exec.Cmd{producer, consumer} {
		process, err := rig.StartProcess(cmd)
		if err != nil {
			return 0, err
		}
		defer process.Kill()
	}
	// kcat waits for a kilobyte of input, and skips empty lines.
	padded, got := slices.Concat(line, bytes.Repeat([]byte{'\n'}, 1024)), make([]byte, len(line))
	err = t.timeDeliveries(librdkafkaRows.latency, func() error {
		if _, err := in.Write(padded); err != nil {
			return err
		}
		if _, err := io.ReadFull(out, got); err != nil || !bytes.Equal(got, line) {
			return errors.Join(fmt.Errorf("kcat consumed %q", got), err)
		}
		delivered++
		return nil
	})
	return delivered, err
}

func (t *trial) kcat(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "kcat", append([]string{"-q", "-b", t.broker.addrs[0], "-t", t.topic}, args...)...)
	cmd.Env = []string{} // So that no configuration file of the user's takes part.
	return cmd
}
