package jaas

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A scanner hands out the tokens of a text. After its first failure it is at the end, and keeps that error.
type scanner struct {
	text string
	pos  int
	err  error
}

func (s *scanner) rest() string { return s.text[s.pos:] }

func (s *scanner) fail(reason string) {
	if s.err == nil {
		before := s.text[:s.pos]
		column := utf8.RuneCountInString(before[strings.LastIndexByte(before, '\n')+1:]) + 1
		s.err = fmt.Errorf("line %d, column %d: %s", strings.Count(before, "\n")+1, column, reason)
	}
	s.pos = len(s.text)
}

// until takes the text up to the first character that stops it, or all that is left.
func (s *scanner) until(stop func(rune) bool) string {
	taken := s.rest()
	if n := strings.IndexFunc(taken, stop); n >= 0 {
		taken = taken[:n]
	}
	s.pos += len(taken)
	return taken
}

func isSpace(r rune) bool   { return unicode.IsSpace(r) || r == '\ufeff' }
func isLineEnd(r rune) bool { return r == '\n' || r == '\r' }

// skipSpace also passes the backslashes that continued lines where the text was copied from.
func (s *scanner) skipSpace() {
	for {
		s.until(func(r rune) bool { return !isSpace(r) })
		after, continued := strings.CutPrefix(s.rest(), `\`)
		if next, _ := utf8.DecodeRuneInString(after); !continued || !isSpace(next) {
			return
		}
		s.pos++
	}
}

// skipComments passes spaces too.
func (s *scanner) skipComments() {
	for {
		s.skipSpace()
		switch rest := s.rest(); {
		case strings.HasPrefix(rest, "//"), strings.HasPrefix(rest, "#"):
			s.until(isLineEnd)
		case strings.HasPrefix(rest, "/*"):
			if n := strings.Index(rest[2:], "*/"); n >= 0 {
				s.pos += n + len("/**/")
			} else {
				s.fail("the comment has no closing */")
			}
		default:
			return
		}
	}
}

func (s *scanner) atEnd() bool {
	s.skipComments()
	return s.pos == len(s.text)
}

func (s *scanner) at(c byte) bool { return !s.atEnd() && s.text[s.pos] == c }

func (s *scanner) accept(c byte) bool {
	ok := s.at(c)
	if ok {
		s.pos++
	}
	return ok
}

// quotes has those that word processors put in too, so that they never pass for part of a bare password.
const quotes = `"'“”‘’`

// word takes a class, a flag or a name. It is empty if none comes next.
func (s *scanner) word() string {
	s.skipComments()
	return s.until(func(r rune) bool { return isSpace(r) || strings.ContainsRune(`=;{}/\,`+quotes, r) })
}

// name takes a word, which may be in quotes.
func (s *scanner) name() string {
	if s.at('"') || s.at('\'') {
		return s.quoted()
	}
	return s.word()
}

func (s *scanner) value() string {
	s.skipSpace()
	if rest := s.rest(); strings.HasPrefix(rest, `"`) || strings.HasPrefix(rest, "'") {
		return s.quoted()
	}
	start := s.pos
	bare := s.until(func(r rune) bool { return isSpace(r) || r == ';' })
	if bare == "" || strings.ContainsAny(bare, `\`+quotes) || strings.HasPrefix(bare, "/*") || strings.HasPrefix(bare, "//") {
		s.pos = start
		s.fail(`expected a value between plain quotes, as in NAME="VALUE"`)
	}
	return bare
}

func (s *scanner) quoted() string {
	start, quote := s.pos, rune(s.text[s.pos])
	s.pos++
	var value strings.Builder
	for {
		value.WriteString(s.until(func(r rune) bool { return r == quote || r == '\\' || isLineEnd(r) }))
		switch rest := s.rest(); {
		case rest != "" && rune(rest[0]) == quote:
			s.pos++
			return value.String()
		case len(rest) > 1 && rest[0] == '\\':
			s.pos++
			value.WriteString(s.escape())
		default:
			s.pos = start
			s.fail("the quote is not closed on its line")
			return ""
		}
	}
}

// escape takes what follows a backslash within quotes. But for a line's end, it means what it does to Java.
func (s *scanner) escape() string {
	rest := s.rest()
	if isLineEnd(rune(rest[0])) {
		s.until(func(r rune) bool { return !isSpace(r) })
		return ""
	}
	for digits := min(3, len(rest)); digits > 0; digits-- {
		if code, err := strconv.ParseUint(rest[:digits], 8, 8); err == nil {
			s.pos += digits
			return string(rune(code))
		}
	}
	s.pos++
	if i := strings.IndexByte("abfnrtv", rest[0]); i >= 0 {
		return "\a\b\f\n\r\t\v"[i : i+1]
	}
	return rest[:1]
}
