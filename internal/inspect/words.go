package inspect

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/klamm-io/klamm/client"
)

// Plural returns words such as "1 topic" or "2 topics".
func Plural[N int | int64](count N, noun string) string { return withNoun(fmt.Sprint(count), noun) }

// PluralWithCommas returns words such as "1,200 records".
func PluralWithCommas(count int64, noun string) string { return withNoun(humanize.Comma(count), noun) }

func withNoun(count, noun string) string {
	if count != "1" {
		noun += "s"
	}
	return count + " " + noun
}

// Ranges returns numbers, which must be in order, in a form such as "0-3,7".
func Ranges(numbers []int32) string {
	const shown = 6
	var runs []string
	for first := 0; first < len(numbers); {
		if len(runs) == shown {
			return fmt.Sprintf("%s and %d more", strings.Join(runs, ","), len(numbers)-first)
		}
		last, text := first, strconv.Itoa(int(numbers[first]))
		for last+1 < len(numbers) && numbers[last+1] == numbers[last]+1 {
			last++
		}
		if last > first {
			text += "-" + strconv.Itoa(int(numbers[last]))
		}
		runs, first = append(runs, text), last+1
	}
	return strings.Join(runs, ",")
}

// NodeList returns "1,2", or "none". It leaves out -1, which stands for no node.
func NodeList(ids ...int32) string {
	var names []string
	for _, id := range ids {
		if id >= 0 {
			names = append(names, strconv.Itoa(int(id)))
		}
	}
	return cmp.Or(strings.Join(names, ","), "none")
}

// NodeNames returns "node 1" or "nodes 1,2".
func NodeNames(ids []int32) string {
	switch ids = slices.Compact(slices.Sorted(slices.Values(ids))); len(ids) {
	case 0:
		return "no node"
	case 1:
		return "node " + NodeList(ids...)
	}
	return "nodes " + NodeList(ids...)
}

// Span returns a length of time in its two largest units, such as "3m20s" or "2d4h".
func Span(d time.Duration) string {
	const day = 24 * time.Hour
	switch d = max(d, 0); {
	case d == 0:
		return "0s"
	case d < time.Second:
		return fmt.Sprintf("%dms", d/time.Millisecond)
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%dm%02ds", d/time.Minute, d%time.Minute/time.Second)
	case d < day:
		return fmt.Sprintf("%dh%02dm", d/time.Hour, d%time.Hour/time.Minute)
	}
	return fmt.Sprintf("%dd%dh", d/day, d%day/time.Hour)
}

// seconds returns a length of time as JSON has it: to the millisecond, and never negative.
func seconds(d time.Duration) float64 { return float64(max(d, 0).Milliseconds()) / 1000 }

func spanOf(seconds float64) string {
	return Span(time.Duration(math.Round(seconds*1000)) * time.Millisecond)
}

// Partitions are some partitions of one topic.
type Partitions struct {
	Topic      string  `json:"topic"`
	Partitions []int32 `json:"partitions"`
}

// String returns a form such as "orders:0-3,7".
func (p Partitions) String() string { return p.Topic + ":" + Ranges(p.Partitions) }

// byTopic gathers partitions that are in order.
func byTopic(partitions []client.TopicPartition) []Partitions {
	topics := []Partitions{}
	for _, tp := range partitions {
		if len(topics) == 0 || topics[len(topics)-1].Topic != tp.Topic {
			topics = append(topics, Partitions{Topic: tp.Topic})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, tp.Partition)
	}
	return topics
}

// Without returns the ids that are not among others.
func Without(ids, others []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(ids), func(id int32) bool { return slices.Contains(others, id) })
}
