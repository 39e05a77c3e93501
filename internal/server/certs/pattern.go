package certs

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"
)

// pattern is a regular expression that was written for Java, and that means the same to package regexp.
type pattern struct {
	whole *regexp.Regexp // Matches all of a name or nothing. Its groups are the expression's.
	first *regexp.Regexp // Group 1 is the first match, and the expression's groups follow.
	later *regexp.Regexp // The same after one character, which is there so that ^ and \b see where they are.
}

func compilePattern(expression string) (*pattern, error) {
	if construct := javaOnly(expression); construct != "" {
		return nil, fmt.Errorf("%s is Java's alone and is not supported; rewrite the rule in RE2 syntax, or as several rules", construct)
	}
	var compiled [4]*regexp.Regexp
	// The bare form goes first, for an error in the user's own terms, and so that a stray ) cannot close a group of ours.
	for i, form := range []string{`%s`, `\A(?:%s)\z`, `(%s)`, `(?s:.)(%s)`} {
		var err error
		if compiled[i], err = regexp.Compile(fmt.Sprintf(form, expression)); err != nil {
			return nil, err
		}
	}
	return &pattern{whole: compiled[1], first: compiled[2], later: compiled[3]}, nil
}

// javaConstructs are what package regexp would refuse obscurely or, worse, read in another way.
var javaConstructs = []struct {
	name            string
	inside, outside bool // Of a character class.
	starts          []string
}{
	{"lookahead", false, true, []string{"(?=", "(?!"}},
	{"lookbehind", false, true, []string{"(?<=", "(?<!"}},
	{"an atomic group", false, true, []string{"(?>"}},
	{"the flag U", false, true, []string{"(?U", "(?iU"}},
	{"a possessive quantifier", false, true, []string{"*+", "++", "?+"}},
	{"a back reference", false, true, []string{`\1`, `\2`, `\3`, `\4`, `\5`, `\6`, `\7`, `\8`, `\9`, `\k`}},
	{"a class within a class", true, false, []string{"["}},
	{"an intersection of classes", true, false, []string{"&&"}},
	{"this class of characters", true, true, []string{`\v`, `\p{Digit}`, `\p{Punct}`, `\p{Cntrl}`, `\P{Digit}`, `\P{Punct}`, `\P{Cntrl}`}},
}

// javaOnly names the first of those constructs in the expression, if there is one.
func javaOnly(expression string) string {
	inClass := false
	for rest := expression; rest != ""; {
		for _, construct := range javaConstructs {
			for _, start := range construct.starts {
				if (inClass && construct.inside || !inClass && construct.outside) && strings.HasPrefix(rest, start) {
					return fmt.Sprintf("%s, %s,", construct.name, start)
				}
			}
		}
		switch {
		case strings.HasPrefix(rest, `\Q`):
			_, rest, _ = strings.Cut(rest, `\E`)
		case rest[0] == '\\':
			rest = rest[min(2, len(rest)):]
		case rest[0] == '[': // A ] that comes first is a member.
			inClass, rest = true, strings.TrimPrefix(strings.TrimPrefix(rest[1:], "^"), "]")
		default:
			inClass, rest = inClass && rest[0] != ']', rest[1:]
		}
	}
	return ""
}

// replacement is a template of Java's, in pieces.
type replacement []piece

// piece is the text or, if that is empty, what a group has matched.
type piece struct {
	text  string
	group int
}

func (p *pattern) parseReplacement(template string) (pieces replacement, err error) {
	for template != "" {
		var next piece
		switch {
		case template[0] == '$':
			if next, template, err = p.cutReference(template[1:]); err != nil {
				return nil, err
			}
		case template[0] == '\\' && len(template) > 1:
			next.text, template = template[1:2], template[2:]
		default:
			next.text, template = template[:1], template[1:]
		}
		pieces = append(pieces, next)
	}
	return pieces, nil
}

// cutReference reads what follows a $: a name in braces, or as many digits as still number a group.
func (p *pattern) cutReference(text string) (piece, string, error) {
	if inner, ok := strings.CutPrefix(text, "{"); ok {
		name, rest, closed := strings.Cut(inner, "}")
		group := p.whole.SubexpIndex(name)
		if !closed || group < 0 {
			return piece{}, "", fmt.Errorf("the pattern has no group named %q", name)
		}
		return piece{group: group}, rest, nil
	}
	group, digits := 0, 0
	for ; digits < len(text) && '0' <= text[digits] && text[digits] <= '9'; digits++ {
		longer := group*10 + int(text[digits]-'0')
		if longer > p.whole.NumSubexp() {
			if digits == 0 {
				return piece{text: "$"}, text, nil // Kafka keeps a reference to no group as it is written.
			}
			break
		}
		group = longer
	}
	if digits == 0 {
		return piece{}, "", errors.New(`a $ needs a group after it; a dollar sign is written \$`)
	}
	return piece{group: group}, text[digits:], nil
}

// replaceAll is Java's. Unlike that of package regexp, it also replaces an empty match right after another match,
// so that RULE:.*/x/ gives "xx", as it does in Kafka.
func (p *pattern) replaceAll(name string, with replacement) string {
	var out strings.Builder
	copied := 0
	for from := 0; from <= len(name); {
		search, offset := p.first, 0
		if from > 0 {
			_, size := utf8.DecodeLastRuneInString(name[:from])
			search, offset = p.later, from-size
		}
		match := search.FindStringSubmatchIndex(name[offset:])
		if match == nil {
			break
		}
		groups := match[2:]
		out.WriteString(name[copied : offset+groups[0]])
		for _, piece := range with {
			if start, end := groups[2*piece.group], groups[2*piece.group+1]; piece.text == "" && start >= 0 {
				out.WriteString(name[offset+start : offset+end])
			}
			out.WriteString(piece.text)
		}
		copied = offset + groups[1]
		if from = copied; groups[0] == groups[1] {
			_, size := utf8.DecodeRuneInString(name[from:])
			from += max(size, 1)
		}
	}
	return out.String() + name[copied:]
}
