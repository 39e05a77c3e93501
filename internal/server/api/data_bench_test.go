package api_test

import (
	"encoding/binary"
	"io"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/nodetest"
)

// exchanger returns a function that sends a request and skips its reply, and itself allocates nothing.
func exchanger(tb testing.TB, m *nodetest.Machine, req kmsg.Request) func() {
	c, frame, reply := m.Dial(), new(kmsg.RequestFormatter).AppendRequest(nil, req, 0), make([]byte, 1<<20)
	return func() {
		_, err := c.Write(frame)
		if err == nil {
			_, err = io.ReadFull(c, reply[:4])
		}
		if err == nil {
			_, err = io.ReadFull(c, reply[:binary.BigEndian.Uint32(reply)])
		}
		if err != nil {
			tb.Fatal(err)
		}
	}
}

func upTo(n int32) (numbers []int32) {
	for i := range n {
		numbers = append(numbers, i)
	}
	return numbers
}

func BenchmarkRoundTrip(b *testing.B) {
	batch := batchOf(strings.Repeat("a", 120))
	for _, bench := range []struct {
		name string
		req  kmsg.Request
	}{
		{"Produce/1", produceTo("wide", batch, 0)},
		{"Produce/100", produceTo("wide", batch, upTo(100)...)},
		{"Fetch/1", fetchFrom("wide", 0, 0)},
		{"Fetch/1000", fetchFrom("wide", 0, upTo(1000)...)},
	} {
		b.Run(bench.name, func(b *testing.B) {
			m := nodetest.Start(b, nil)
			m.CreateTopic("wide", 1000, nil)
			m.Produce("wide", 0, "a")
			exchange := exchanger(b, m, bench.req)
			b.ReportAllocs()
			for b.Loop() {
				exchange()
			}
		})
	}
}

func BenchmarkSessionOfIdlePartitions(b *testing.B) {
	m := nodetest.Start(b, nil)
	m.CreateTopic("wide", 1000, nil)
	m.Produce("wide", 0, "a")
	c := m.Dial()
	id := nodetest.Ask[*kmsg.FetchResponse](c, inSession(fetchFrom("wide", 0, upTo(1000)...), 0, 0)).SessionID
	req := inSession(fetchFrom("", 0), id, 0)
	for b.Loop() {
		req.SessionEpoch++
		if resp := nodetest.Ask[*kmsg.FetchResponse](c, req); len(resp.Topics) != 1 {
			b.Fatalf("got %+v, want the one partition that has a record", resp)
		}
	}
}
