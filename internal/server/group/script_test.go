package group

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/assign"
	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

var update = flag.Bool("update", false, "rewrite the expected output in testdata")

// TestScripts runs the conversations in testdata. A script is paragraphs: each has commands, one a line,
// and then "----" and their output, if they have any. The commands are those of [world.run].
func TestScripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("found no scripts: %v", err)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txt"), func(t *testing.T) {
			want := string(must(os.ReadFile(path)))
			got := runScript(want)
			if *update {
				must(0, os.WriteFile(path, []byte(got), 0o600))
			} else if diff := cmp.Diff(strings.Split(want, "\n"), strings.Split(got, "\n")); diff != "" {
				t.Errorf("%s (-want +got):\n%s", path, diff)
			}
		})
	}
}

func runScript(script string) string {
	w := newWorld()
	paragraphs := strings.Split(strings.TrimSpace(script), "\n\n")
	for i, paragraph := range paragraphs {
		paragraphs[i], _, _ = strings.Cut(paragraph, "\n----\n")
		w.lines = nil
		for line := range strings.Lines(paragraphs[i]) {
			if command, _, _ := strings.Cut(line, "#"); strings.TrimSpace(command) != "" {
				w.run(command)
			}
		}
		if len(w.lines) > 0 {
			paragraphs[i] += "\n----\n" + strings.Join(w.lines, "\n")
		}
	}
	return strings.Join(paragraphs, "\n\n") + "\n"
}

// command is a line such as "commit a x/0:7 generation=2": a verb, its words, and its options.
type command struct {
	verb    string
	words   []string
	options map[string]string
}

func parseCommand(line string) command {
	fields := strings.Fields(line)
	c := command{verb: fields[0], options: map[string]string{}}
	for _, field := range fields[1:] {
		if key, value, ok := strings.Cut(field, "="); ok {
			c.options[key] = value
		} else {
			c.words = append(c.words, field)
		}
	}
	return c
}

// text returns an option. A value such as "m*300" stands for that many copies.
func (c command) text(key, fallback string) string {
	value, ok := c.options[key]
	if !ok {
		return fallback
	}
	if unit, count, ok := strings.Cut(value, "*"); ok && count != "" {
		return strings.Repeat(unit, must(strconv.Atoi(count)))
	}
	return value
}

func (c command) number(key string, fallback int) int {
	return must(strconv.Atoi(c.text(key, strconv.Itoa(fallback))))
}

func (c command) duration(key string, fallback time.Duration) time.Duration {
	return must(time.ParseDuration(c.text(key, fallback.String())))
}

func (c command) group() string { return c.text("group", "g") }

func (w *world) run(line string) {
	switch c := parseCommand(line); c.verb {
	case "configure":
		w.config.MaxSize = c.number("max-size", w.config.MaxSize)
		w.config.InitialRebalanceDelay = c.duration("initial-delay", w.config.InitialRebalanceDelay)
		w.config.Consumer.MaxSize, w.config.MaxShareSize = w.config.MaxSize, w.config.MaxSize
		policy := c.text("migration", "bidirectional")
		w.config.Consumer.Upgrade = policy == "bidirectional" || policy == "upgrade"
		w.config.Consumer.Downgrade = policy == "bidirectional" || policy == "downgrade"
		w.reload()
	case "configure-group":
		w.applyMetadata(&metadata.GroupConfigsRecord{GroupID: "g", Configs: c.options})
	case "records":
		w.hideRecords = c.words[0] == "off"
	case "effects":
		w.showsEffects = true
	case "explain":
		w.showHistory(c.group())
	case "grow-topic":
		w.growTopic(c.words[0])
	case "describe-consumer", "describe-share":
		w.call(nil, c.verb, &DescribeModern{Group: c.group(), Type: Type(strings.TrimPrefix(c.verb, "describe-"))})
	case "check-share":
		w.call(nil, c.verb, &CheckShareGroup{Group: c.group(), Create: slices.Contains(c.words, "create"), Commit: slices.Contains(c.words, "commit")})
	case "advance":
		w.advance(must(time.ParseDuration(c.words[0])))
	case "reload":
		w.reload()
	case "create-topic":
		w.createTopic(c.words[0], c.number("partitions", 2))
	case "delete-topic":
		w.deleteTopic(c.words[0])
	case "notify-deleted":
		w.step(machine.NoCall, machine.TopicsDeleted{Names: c.words})
	case "fetch":
		w.call(nil, c.verb, &FetchOffsets{Group: c.group(), All: len(c.words) == 0, Partitions: partitions(c.words), RequireStable: c.text("stable", "") != ""})
	case "commit-transaction", "abort-transaction":
		marker := entry{producer: int64(c.number("producer", 0)), marker: true, commit: c.verb == "commit-transaction"}
		w.log = append(w.log, marker)
		w.shard.EndTransaction(marker.producer, marker.commit)
	case "compact":
		w.log = compacted(w.log)
	case "delete-offsets":
		w.call(nil, c.verb, &DeleteOffsets{Group: c.group(), Partitions: partitions(c.words)})
	case "list":
		w.call(nil, c.verb, &List{})
	case "describe":
		w.call(nil, c.verb, &Describe{Group: c.group()})
	case "delete":
		w.call(nil, c.verb, &Delete{
			Group: c.group(), ShareStateGone: slices.Contains(c.words, "state-gone"), Nonce: [16]byte{byte(c.number("nonce", 0))},
		})
	default:
		w.runClient(c)
	}
}

// runClient runs a command whose first word names a client. The options id, instance and
// generation replace what the client remembers. With the option lost, it does not hear the reply.
func (w *world) runClient(c command) {
	name := c.words[0]
	if w.clients[name] == nil {
		w.clients[name] = &client{generation: -1}
	}
	cl := w.clients[name]
	if _, ok := c.options["instance"]; ok {
		cl.instanceID = new(c.text("instance", ""))
	}
	who := Identity{MemberID: cl.memberID, InstanceID: cl.instanceID}
	if id, ok := c.options["id"]; ok {
		who.MemberID = fullID(id)
	}
	generation := int32(c.number("generation", int(cl.generation)))

	var input any
	switch c.verb {
	case "join":
		input = w.joinRequest(c, who)
	case "sync":
		input = w.syncRequest(c, who, generation)
	case "heartbeat":
		input = &Heartbeat{Group: c.group(), Identity: who, Generation: generation}
	case "beat", "share":
		input = w.beatRequest(c, cl)
	case "fetch-as":
		input = &FetchOffsets{Group: c.group(), All: true, MemberID: &who.MemberID, MemberEpoch: generation}
	case "leave":
		input = &Leave{Group: c.group(), Members: []Identity{who}, Reasons: []string{c.text("reason", "")}}
	case "commit":
		input = commitRequest(c, who, generation)
		w.producer = int64(c.number("producer", 0))
		defer func() { w.producer = 0 }()
	default:
		panic("unknown command " + c.verb)
	}
	if c.optional("lost") != nil {
		cl = new(client)
	}
	w.call(cl, c.verb+" "+name, input)
}

func (w *world) joinRequest(c command, who Identity) *Join {
	version := c.number("version", 3)
	in := &Join{
		Group: c.group(), Identity: who, ClientID: c.words[0], ClientHost: "/127.0.0.1",
		SessionTimeout: c.duration("session", 10*time.Second), RebalanceTimeout: c.duration("rebalance", time.Minute),
		ProtocolType: c.text("type", "consumer"), RequireMemberID: version >= 4, CanSkipAssignment: version >= 9,
		Reason: c.text("reason", ""),
	}
	if who.MemberID == "" {
		in.Nonce = w.nonce()
	}
	subscription := kmsg.ConsumerMemberMetadata{Topics: strings.Split(c.text("topics", "x"), ",")}
	metadata := c.text("metadata", string(subscription.AppendTo(nil)))
	if c.optional("owns") != nil {
		metadata = string(assign.CooperativeSticky.EncodeSubscription(assign.Subscription{Topics: subscription.Topics, Owned: c.named("owns")}))
	}
	for name := range strings.FieldsFuncSeq(c.text("protocols", "range"), func(r rune) bool { return r == ',' }) {
		in.Protocols = append(in.Protocols, Protocol{Name: name, Metadata: []byte(metadata)})
	}
	return in
}

// syncRequest takes each assignment from the option that has a client's name.
func (w *world) syncRequest(c command, who Identity, generation int32) *Sync {
	in := &Sync{Group: c.group(), Identity: who, Generation: generation, Assignments: map[string][]byte{}}
	if protocol, ok := c.options["protocol"]; ok {
		in.Protocol = &protocol
	}
	for name, cl := range w.clients {
		if assignment := c.text(name, ""); strings.Contains(assignment, "/") {
			in.Assignments[cl.memberID] = assign.EncodeAssignment(c.named(name))
		} else if assignment != "" {
			in.Assignments[cl.memberID] = []byte(assignment)
		}
	}
	return in
}

// commitRequest reads words such as x/0:7, for offset 7 in partition 0 of topic x.
func commitRequest(c command, who Identity, generation int32) *CommitOffsets {
	in := &CommitOffsets{
		Group: c.group(), Identity: who, Generation: generation,
		RetentionMs: c.duration("retention", -time.Millisecond).Milliseconds(),
	}
	if id := c.number("producer", 0); id != 0 {
		in.Transaction = &Producer{ID: int64(id)}
	}
	for _, word := range c.words[1:] {
		partition, offset, _ := strings.Cut(word, ":")
		in.Commits = append(in.Commits, Commit{
			TopicPartition: partitions([]string{partition})[0],
			Position: Position{
				Offset: int64(must(strconv.Atoi(offset))), LeaderEpoch: int32(c.number("epoch", -1)), Metadata: c.text("metadata", ""),
			},
			TopicID:     [16]byte{15: byte(c.number("topic-id", 0))},
			TimestampMs: int64(c.number("timestamp", -1)),
		})
	}
	return in
}

func partitions(words []string) (tps []TopicPartition) {
	for _, word := range words {
		topic, n, _ := strings.Cut(word, "/")
		tps = append(tps, TopicPartition{Topic: topic, Partition: int32(must(strconv.Atoi(n)))})
	}
	return tps
}
