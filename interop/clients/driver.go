package clients

import (
	"cmp"
	"context"
	"encoding/json"
)

// driver is a small program around a client in another language. It reads one
// request from standard input, as JSON, and exits with status 0 if the request
// succeeded. "config", "topics", "copy" and "visit" print their answer as JSON. "consume"
// prints one Record a line until SIGTERM. Java's driver also has "serialize".
type driver struct {
	program  program
	addr     string
	protocol Protocol // Empty means Classic.
}

// copyingDriver is a driver that has "copy".
type copyingDriver struct{ driver }

func (d copyingDriver) Copy(ctx context.Context, from, to string, count int) (refusal string, err error) {
	err = d.call(ctx, request{Op: "copy", Topic: from, Group: from, Target: to, Count: count}, &refusal)
	return refusal, err
}

// versatileDriver is a driver that also heeds the protocol of a request.
type versatileDriver struct{ copyingDriver }

func (d versatileDriver) Using(protocol Protocol) Client {
	d.protocol = protocol
	return d
}

type request struct {
	Addr       string   `json:"addr"`
	Op         string   `json:"op"`
	Topic      string   `json:"topic"`
	Group      string   `json:"group"`
	Codec      string   `json:"codec"`
	Records    []Record `json:"records"`
	Partitions int32    `json:"partitions"`
	Key        string   `json:"key"`
	Value      string   `json:"value"`
	Protocol   Protocol `json:"protocol"`
	Target     string   `json:"target"`
	Count      int      `json:"count"`
	Visits     []Visit  `json:"visits"`
}

func (d driver) encode(req request) (string, error) {
	req.Addr, req.Protocol = d.addr, cmp.Or(d.protocol, Classic)
	input, err := json.Marshal(req)
	return string(input), err
}

// call runs req, and decodes the output into answer unless that is nil.
func (d driver) call(ctx context.Context, req request, answer any) error {
	input, err := d.encode(req)
	if err != nil {
		return err
	}
	output, err := d.program.run(ctx, input)
	if err != nil || answer == nil {
		return err
	}
	return json.Unmarshal([]byte(output), answer)
}

func (d driver) Produce(ctx context.Context, topic, codec string, records []Record) error {
	return d.call(ctx, request{Op: "produce", Topic: topic, Codec: codec, Records: records}, nil)
}

func (d driver) Consume(ctx context.Context, topic, group string, emit func(Record)) error {
	input, err := d.encode(request{Op: "consume", Topic: topic, Group: group})
	if err != nil {
		return err
	}
	return d.program.consume(ctx, input, nil, func(line string) (r Record, err error) {
		err = json.Unmarshal([]byte(line), &r)
		return r, err
	}, emit)
}

func (d driver) Visit(ctx context.Context, visits []Visit) (failures []string, err error) {
	err = d.call(ctx, request{Op: "visit", Visits: visits}, &failures)
	return failures, err
}

func (d driver) CreateTopic(ctx context.Context, topic string, partitions int32, key, value string) error {
	return d.call(ctx, request{Op: "create", Topic: topic, Partitions: partitions, Key: key, Value: value}, nil)
}

func (d driver) GrowTopic(ctx context.Context, topic string, partitions int32) error {
	return d.call(ctx, request{Op: "grow", Topic: topic, Partitions: partitions}, nil)
}

func (d driver) SetConfig(ctx context.Context, topic, key, value string) error {
	return d.call(ctx, request{Op: "set", Topic: topic, Key: key, Value: value}, nil)
}

func (d driver) Config(ctx context.Context, topic, key string) (value string, err error) {
	err = d.call(ctx, request{Op: "config", Topic: topic, Key: key}, &value)
	return value, err
}

func (d driver) Topics(ctx context.Context) (counts map[string]int, err error) {
	err = d.call(ctx, request{Op: "topics"}, &counts)
	return counts, err
}

func (d driver) DeleteTopic(ctx context.Context, topic string) error {
	return d.call(ctx, request{Op: "delete", Topic: topic}, nil)
}

// JavaBytes returns what Java's serializers write for each record, whose key
// names a type, such as "Long", and whose value is a literal of that type.
func JavaBytes(ctx context.Context, literals []Record) (serialized [][]byte, err error) {
	java, err := newJava(ctx, "")
	if err != nil {
		return nil, err
	}
	err = java.(versatileDriver).call(ctx, request{Op: "serialize", Records: literals}, &serialized)
	return serialized, err
}
