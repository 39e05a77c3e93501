package clients

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

// Kcat is the kcat command, which must be on the PATH. It has no admin calls.
type Kcat struct{ Addr string }

func (k Kcat) program() program { return program{"kcat", "-b", k.Addr} }

// Run runs kcat with the given standard input, and returns its output.
func (k Kcat) Run(ctx context.Context, input string, args ...string) (string, error) {
	return k.program().run(ctx, input, args...)
}

// Produce runs kcat once for each stretch of records with the same headers,
// since headers are its arguments.
func (k Kcat) Produce(ctx context.Context, topic, codec string, records []Record) error {
	for len(records) > 0 {
		headers := records[0].Headers
		args := []string{"-P", "-t", topic, "-z", codec, "-K", "\t", "-Z"} // With -Z, empty means null.
		for _, h := range headers {
			args = append(args, "-H", h.Key+"="+h.Value)
		}
		var input strings.Builder
		for ; len(records) > 0 && slices.Equal(records[0].Headers, headers); records = records[1:] {
			input.WriteString(textOr(records[0].Key, "") + "\t" + textOr(records[0].Value, "") + "\n")
		}
		if _, err := k.Run(ctx, input.String(), args...); err != nil {
			return err
		}
	}
	return nil
}

// Consume passes -E, without which kcat exits when its only broker restarts.
func (k Kcat) Consume(ctx context.Context, topic, group string, emit func(Record)) error {
	args := []string{"-J", "-u", "-E", "-X", "auto.offset.reset=earliest", "-G", group, topic}
	return k.program().consume(ctx, "", args, parseKcatRecord, emit)
}

// Visit implements [Visitor], with no pauses.
func (Kcat) Visit(ctx context.Context, visits []Visit) ([]string, error) {
	return visitAll(ctx, visits, kcatVisit)
}

func kcatVisit(ctx context.Context, v Visit) error {
	kcat := Kcat{v.Addr}.program()
	for key, value := range map[string]string{
		"security.protocol": v.Protocol, "sasl.mechanism": v.Mechanism, "sasl.username": v.User, "sasl.password": v.Password,
		"ssl.ca.location": v.Authority, "ssl.key.location": v.Identity, "ssl.certificate.location": v.Identity,
	} {
		if value != "" {
			kcat = append(kcat, "-X", key+"="+value)
		}
	}
	if _, err := kcat.run(ctx, strings.Repeat(v.User+"\n", v.Count), "-P", "-t", v.Topic); err != nil {
		return err
	}
	_, err := kcat.run(ctx, "", "-c", strconv.Itoa(v.Count), "-X", "auto.offset.reset=earliest", "-G", v.Topic, v.Topic)
	return err
}

func parseKcatRecord(line string) (Record, error) {
	var m struct {
		Partition int32    `json:"partition"`
		Offset    int64    `json:"offset"`
		Key       *string  `json:"key"`
		Payload   *string  `json:"payload"`
		Headers   []string `json:"headers"` // Keys and values in turn.
	}
	err := json.Unmarshal([]byte(line), &m)
	r := Record{Partition: m.Partition, Offset: m.Offset, Key: m.Key, Value: m.Payload}
	for pair := range slices.Chunk(m.Headers, 2) {
		r.Headers = append(r.Headers, Header{pair[0], pair[1]})
	}
	return r, err
}

func textOr(text *string, null string) string {
	if text == nil {
		return null
	}
	return *text
}
