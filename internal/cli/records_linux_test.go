package cli_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/brokertest"
	"github.com/klamm-io/klamm/internal/clienttest"
)

func TestEveryFormShowsARecordAsTextOnATerminal(t *testing.T) {
	s := newShell(t)
	const hostile = `{"base64":"PGI+G1sySv/igK4K"}` // <b>, clear the screen, a stray byte, right to left, a newline.
	s.run("produce t --json", fmt.Sprintf(`{"timestamp":5,"key":%s,"value":%[1]s,"headers":[{"key":"\u009b","value":%[1]s}]}`, hostile))
	const text = `<b>\x1b[2J\xff\u202e\n`
	for args, want := range map[string]string{
		"consume t -e -K =":   text + "=" + text + "\r\n",
		"consume t -e --json": `{"topic":"t","partition":0,"offset":0,"timestamp":"1970-01-01T00:00:00.005Z","key":` + hostile + `,"value":` + hostile + `,"headers":[{"key":"\u009b"`,
		"find t <b>":          `t partition=0 offset=0 time=1970-01-01T00:00:00.005Z key="` + text + `" header="\u009b":"` + text + `" value=` + text + "\r\n",
	} {
		if screen := s.inTerminal(args).rest(); !strings.Contains(screen, want) || !utf8.ValidString(screen) || strings.ContainsAny(screen, "\x1b\u009b\u202e") {
			t.Errorf("klamm %s shows %q, want %q", args, screen, want)
		}
	}
}

// rest returns what the screen shows until the command ends, which must be with success.
func (t terminal) rest() string {
	t.Helper()
	screen, _ := t.screen.ReadString(0) // Linux reports the end of a terminal as an error.
	t.check(t.Wait())
	return screen
}

func TestASlowSearchShowsABarAndWipesItBeforeARecord(t *testing.T) {
	s := newShell(t)
	s.run("produce t", "a\nb\n")
	seen := holdFetches(t, &s)
	find := s.inTerminal("find t b")
	_, err := find.screen.ReadString(']')
	s.check(err)
	close(seen)
	if screen := find.rest(); !strings.Contains(screen, " of 2 records") || !strings.Contains(screen, " \rt partition=0 offset=1 ") ||
		!strings.HasSuffix(screen, "1 of 2 records matched.\r\n") {
		t.Errorf("the screen has %q", screen)
	}
}

func TestAnInterruptedBenchReportsAndDeletesItsTopic(t *testing.T) {
	s := newShell(t)
	bench := s.inTerminal("bench --rate 50 --duration 1h")
	_, err := bench.screen.ReadString(']') // The bar.
	s.check(err)
	s.check(bench.Process.Signal(os.Interrupt))
	bench.expect("consumed")
	bench.expect("klamm: stopped early")
	if err := bench.Wait(); err == nil {
		t.Error("it ended with success")
	}
	for deadline := time.Now().Add(patience); strings.Contains(s.run("topic list", ""), "klamm-bench"); {
		if time.Now().After(deadline) {
			t.Fatal("the topic is left")
		}
	}
}

func TestARefusalEndsProduceWhileItsPipeIsStillOpen(t *testing.T) {
	s := newShell(t)
	s.run("topic create t --config cleanup.policy=compact", "")
	cmd, stdin, stderr := s.onPipe("produce t -K =")
	fmt.Fprint(stdin, "a=1\n")
	s.run("consume t --count 1", "")
	fmt.Fprint(stdin, "=2\n")
	if err := cmd.Wait(); err == nil || !regexp.MustCompile(`^klamm: line 2: .*INVALID_RECORD.*; sent 1 record to "t"\n$`).MatchString(stderr.String()) {
		t.Errorf("it ended with %v and said %q", err, stderr)
	}
}

func TestAFailureAmongManyLinesIsNamedAndCounted(t *testing.T) {
	s := newShell(t)
	s.run("topic create t --config cleanup.policy=compact", "")
	good := strings.Repeat("k=\n", 70_000) // More than produce keeps track of at once.
	cmd := s.command("produce t -K =")
	cmd.Stdin = strings.NewReader(good + "=v\n" + good)
	output, _ := cmd.CombinedOutput()
	stored := strings.Count(s.run("consume t --exit", ""), "\n")
	if text := string(output); !strings.HasPrefix(text, "klamm: line 70001: ") || !strings.Contains(text, fmt.Sprintf("; sent %d record", stored)) {
		t.Errorf("%d records are stored, and it said %q", stored, text)
	}
}

func TestAFailedWriteIsAnErrorAndAClosedPipeIsNot(t *testing.T) {
	s := newShell(t)
	s.run("produce t", "a\n")
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	s.check(err)
	defer full.Close()
	r, closed, err := os.Pipe()
	s.check(err)
	defer closed.Close()
	s.check(r.Close())
	for out, want := range map[*os.File]string{full: "no space left on device; printed 0 records\n", closed: ""} {
		var stderr strings.Builder
		cmd := s.command("find t a")
		cmd.Stdout, cmd.Stderr = out, &stderr
		if err := cmd.Run(); (err == nil) != (want == "") || !strings.HasSuffix(stderr.String(), want) {
			t.Errorf("it ended with %v and said %q, want %q", err, &stderr, want)
		}
	}
}

func TestAPipeThatClosesEndsAWaitForMoreRecords(t *testing.T) {
	s := newShell(t)
	s.run("produce t", "a\n")
	cmd := s.command("consume t")
	out, err := cmd.StdoutPipe()
	s.check(err)
	s.check(cmd.Start())
	_, err = out.Read(make([]byte, 2))
	s.check(errors.Join(err, out.Close()))
	s.check(cmd.Wait())
}

func TestReadingToTheEndOfATopicThatIsDeletedFails(t *testing.T) {
	s := newShell(t)
	s.run("produce t", "a\n")
	relay, deleted := clienttest.NewRelay(t, nil, s.address), make(chan struct{})
	fetching, fetch := context.WithCancel(t.Context())
	defer fetch()
	relay.Intercept(func(call *clienttest.Call) {
		if call.Key == kmsg.Fetch {
			fetch()
			select {
			case <-deleted:
			case <-t.Context().Done():
			}
		}
	})
	var stderr strings.Builder
	cmd := shell{T: t, address: relay.Addr}.command("consume t --exit")
	cmd.Stderr = &stderr
	s.check(cmd.Start())
	<-fetching.Done()
	s.run("topic delete t --yes", "")
	close(deleted)
	if err := cmd.Wait(); err == nil || !strings.HasSuffix(stderr.String(), `topic "t" was deleted before its end was read; printed 0 records`+"\n") {
		t.Errorf("it ended with %v and said %q", err, &stderr)
	}
}

func TestFindReadsThePartitionsThatHaveALeaderAndThenFails(t *testing.T) {
	t.Parallel()
	cluster := brokertest.Start(t, brokertest.Nodes(2), brokertest.Controllers(1))
	s := shell{T: t, address: strings.Join(cluster.Addrs(), ",")}
	s.run("topic create t --partitions 2 --replicas 1", "")
	s.run("produce t --partition 0", "found\n")
	cluster.Kill(cluster.Leader("t", 1))
	for deadline := time.Now().Add(patience); ; {
		output, err := s.command("find t found --from 1h").CombinedOutput()
		if err != nil && regexp.MustCompile(`value=found\n.*"t-1".*has no leader.*; printed 1 record\n$`).Match(output) {
			break
		} else if err == nil || time.Now().After(deadline) {
			t.Fatalf("it ended with %v: %s", err, output)
		}
	}
	s.run("find t found --partition 0", "")
}
