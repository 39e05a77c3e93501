// Package pattern matches a cluster's topics against the regular expressions to which members subscribe.
// Its types are not safe for concurrent use. Invariants:
//   - A pattern must match a topic's whole name.
//   - A pattern tries each name once, however often the cluster's metadata changes.
package pattern

import (
	"regexp"
	"regexp/syntax"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

const (
	maxBytes = 4096
	// maxSteps bounds a pattern with its repeats written out, and so the work for each byte of a name.
	maxSteps = 5000
)

// Catalog remembers when each topic's name first appeared. The zero value is ready to use.
type Catalog struct {
	index   uint64 // That of the image that it last saw.
	version uint64 // Rises when a name comes or goes.
	entries []entry
}

type entry struct {
	name  string
	since uint64
}

func (c *Catalog) follow(image *metadata.Image) {
	if c.index == image.Index {
		return
	}
	old, entries, added := c.entries, make([]entry, 0, image.TopicCount()), false
	for topic := range image.Topics() {
		for len(old) > 0 && old[0].name < topic.Name {
			old = old[1:]
		}
		if len(old) > 0 && old[0].name == topic.Name {
			entries = append(entries, old[0])
		} else {
			entries, added = append(entries, entry{name: topic.Name, since: c.version + 1}), true
		}
	}
	if added || len(entries) != len(c.entries) {
		c.version++
	}
	c.index, c.entries = image.Index, entries
}

// Pattern is an expression in RE2's syntax, and the topics that it matches.
type Pattern struct {
	catalog    *Catalog
	expression *regexp.Regexp
	version    uint64 // That of the catalog when topics was made.
	topics     []string
}

// Compile returns a pattern over the catalog, or INVALID_REGULAR_EXPRESSION.
func (c *Catalog) Compile(text string) (*Pattern, error) {
	expression, err := Whole(text)
	if err != nil {
		return nil, err
	}
	return &Pattern{catalog: c, expression: expression}, nil
}

// Whole compiles a client's expression so that it must match all of a name, or returns INVALID_REGULAR_EXPRESSION.
func Whole(text string) (*regexp.Regexp, error) {
	if len(text) > maxBytes {
		return nil, wire.Errorf(kerr.InvalidRegularExpression, "the pattern has %d bytes; use at most %d", len(text), maxBytes)
	}
	tree, err := syntax.Parse(text, syntax.Perl)
	if err != nil {
		return nil, errInvalid(text, err)
	}
	if steps(tree) > maxSteps {
		return nil, wire.Errorf(kerr.InvalidRegularExpression, "the pattern %.255q is too complex; use fewer counted repeats", text)
	}
	// The tree's form, unlike the text, cannot end in a quotation that would swallow the bracket.
	expression, err := regexp.Compile(`^(?:` + tree.String() + `)$`)
	if err != nil {
		return nil, errInvalid(text, err)
	}
	return expression, nil
}

func errInvalid(text string, cause error) error {
	return wire.Errorf(kerr.InvalidRegularExpression, "the pattern %.255q is not in RE2's syntax: %.255q", text, cause.Error())
}

// steps estimates the size of the program without building it. The parser's limit on nested repeats keeps it from overflow.
func steps(tree *syntax.Regexp) int {
	n := 1
	if tree.Op == syntax.OpLiteral {
		n = len(tree.Rune)
	}
	for _, sub := range tree.Sub {
		n += steps(sub)
	}
	if tree.Op == syntax.OpRepeat {
		n *= max(tree.Min, tree.Max, 1)
	}
	return n
}

// Topics returns the matching names in order, which must not be changed, and a version that changes if they do.
func (p *Pattern) Topics(image *metadata.Image) (names []string, version uint64) {
	p.catalog.follow(image)
	if p.version == p.catalog.version {
		return p.topics, p.version
	}
	for _, e := range p.catalog.entries {
		var matches bool
		if e.since > p.version {
			matches = p.expression.MatchString(e.name)
		} else {
			_, matches = slices.BinarySearch(p.topics, e.name)
		}
		if matches {
			names = append(names, e.name)
		}
	}
	p.topics, p.version = names, p.catalog.version
	return p.topics, p.version
}
