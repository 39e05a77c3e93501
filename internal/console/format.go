package console

import (
	"fmt"
	"html/template"
	"net/url"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/klamm-io/klamm/internal/inspect"
	"github.com/klamm-io/klamm/internal/recordtext"
)

// functions are those that templates may call.
func functions() template.FuncMap {
	return template.FuncMap{
		"text":      func(value any) string { return recordtext.Visible(fmt.Sprint(value)) },
		"brief":     brief,
		"count":     func(n any) string { return ifKnown(n, humanize.Comma) },
		"bytes":     func(n any) string { return ifKnown(n, formatBytes) },
		"plural":    plural,
		"nodes":     func(ids []int32) string { return strings.ReplaceAll(inspect.NodeList(ids...), ",", ", ") },
		"nodeNames": inspect.NodeNames,
		"without":   inspect.Without,
		"ranges":    inspect.Ranges,
		"offset":    func(n any) string { return ifKnown(n, func(n int64) string { return strconv.FormatInt(n, 10) }) },
		"late":      func(lag inspect.Lag) bool { return lag.Seconds != nil && *lag.Seconds >= lateAfter.Seconds() },
		"gloss":     gloss,
		"duration":  inspect.Span,
		"seconds":   formatSeconds,
		"since":     func(t time.Time) string { return inspect.Span(time.Since(t)) },
		"ago":       func(t time.Time) string { return inspect.Span(time.Since(t)) + " ago" },
		"timestamp": func(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05.000 UTC") },
		"sentence":  sentence,
		"headline":  headlineOf,
		"pieces":    pieces,
		"first":     first,
		"tone":      func(state any) string { return tones[fmt.Sprint(state)] },
		"topicURL":  topicURL,
		"groupURL":  groupURL,
		"topicTab":  func(topic, tab string) any { return struct{ Topic, Tab string }{topic, tab} },
	}
}

// lateAfter is the lag at which a group stands out in a list.
const lateAfter = 30 * time.Second

// tones has the class that colours each state of a node, a group or a transaction, and each severity.
var tones = map[string]string{
	"up": "ok", "cordoned": "warning", "down": "critical", "silent": "critical",
	"Stable": "ok", "PreparingRebalance": "warning", "CompletingRebalance": "warning", "Assigning": "warning", "Reconciling": "warning",
	"Ongoing": "active", "PrepareCommit": "active", "PrepareAbort": "warning", "PrepareEpochFence": "warning",
	"ongoing": "active", "ending": "active", "hung": "critical",
	string(inspect.Warning): "warning", string(inspect.Critical): "critical",
}

// ifKnown formats a signed integer of any size, or one that is pointed to. A nil pointer is unknown.
func ifKnown(n any, format func(int64) string) string {
	if value := reflect.Indirect(reflect.ValueOf(n)); value.IsValid() {
		return format(value.Int())
	}
	return "–"
}

// brief is "text" for a name in a list, where one of the greatest length would fill the screen.
func brief(name string) string {
	const maxBytes = 250
	if name == "" {
		return `""`
	}
	for i := range name {
		if i >= maxBytes {
			return recordtext.Visible(name[:i]) + "…"
		}
	}
	return recordtext.Visible(name)
}

// An excerpt is the start of a list, and the number of items that it leaves out.
type excerpt struct {
	Items any
	More  int
}

func first(n int, list any) excerpt {
	all := reflect.ValueOf(list)
	n = min(n, all.Len())
	return excerpt{all.Slice(0, n).Interface(), all.Len() - n}
}

func topicURL(topic string) string { return "/topics/" + url.PathEscape(topic) }

// groupURL has the name in the query, since a browser would tidy names such as ".." out of a path.
func groupURL(group string) string { return "/group?name=" + url.QueryEscape(group) }

func plural(n any, noun string) string {
	return ifKnown(n, func(n int64) string { return inspect.PluralWithCommas(n, noun) })
}

func formatBytes(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

// sentence gives a phrase in the style of an error a capital letter and a full stop.
func sentence(phrase string) string {
	if phrase == "" {
		return ""
	}
	if first := phrase[0]; 'a' <= first && first <= 'z' && !strings.HasPrefix(phrase, "klamm") {
		phrase = string(first-'a'+'A') + phrase[1:]
	}
	return strings.TrimSuffix(phrase, ".") + "."
}

// A piece is some prose, and the command that follows it, if any.
type piece struct{ Prose, Command string }

// pieces picks out the commands that a remedy quotes.
func pieces(remedy string) (all []piece) {
	for {
		start := indexOfCommand(remedy)
		if start < 0 {
			return append(all, piece{Prose: remedy})
		}
		command, rest, _ := strings.Cut(remedy[start+1:], remedy[start:start+1])
		all, remedy = append(all, piece{remedy[:start], command}), rest
	}
}

// indexOfCommand returns that of the quote before the first command, or -1.
func indexOfCommand(remedy string) int {
	return strings.Index(strings.ReplaceAll(remedy, "`", `"`), `"klamm `)
}

// A headline is the first clause of a sentence, and the rest.
type headline struct{ Lead, Rest string }

func headlineOf(sentence string) headline {
	if i := strings.IndexAny(sentence, `:;"`); i >= 0 && sentence[i] != '"' {
		return headline{sentence[:i+1], sentence[i+1:]}
	}
	return headline{Lead: sentence}
}
