package certs

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"golang.org/x/text/cases"
	"golang.org/x/text/language"
)

const maxRulesBytes = 64 << 10

// rules is ssl.principal.mapping.rules (KIP-371). The first that matches a whole distinguished name maps it.
type rules []rule

type rule struct {
	pattern      *pattern // Nil for DEFAULT, which keeps any name as it is.
	replacement  replacement
	lower, upper bool
}

// parseRules reads a list of DEFAULT and RULE:pattern/replacement/[LU], with commas between. No text means DEFAULT.
func parseRules(text string) (rules, error) {
	switch {
	case len(text) > maxRulesBytes:
		return nil, fmt.Errorf("%d bytes, and the limit is %d", len(text), maxRulesBytes)
	case strings.TrimSpace(text) == "":
		return rules{{}}, nil
	}
	var list rules
	for {
		text = strings.TrimLeftFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
		if text == "" {
			return list, nil
		}
		next, rest, err := cutRule(text)
		if rest = strings.TrimSpace(rest); err == nil && rest != "" && rest[0] != ',' {
			err = fmt.Errorf(`%.20q follows it where a comma should; a slash within a rule is written \/`, rest)
		}
		if err != nil {
			return nil, fmt.Errorf("rule %d: %w", len(list)+1, err)
		}
		list, text = append(list, next), rest
	}
}

func cutRule(text string) (r rule, rest string, err error) {
	if rest, ok := strings.CutPrefix(text, "DEFAULT"); ok {
		return rule{}, rest, nil
	}
	rest, isRule := strings.CutPrefix(text, "RULE:")
	expression, rest, _ := cutAtSlash(rest)
	template, rest, complete := cutAtSlash(rest)
	if !isRule || !complete {
		return r, "", errors.New("it is neither DEFAULT nor RULE:pattern/replacement/ with an optional L or U")
	}
	if r.pattern, err = compilePattern(expression); err != nil {
		return r, "", fmt.Errorf("pattern %q: %w", expression, err)
	}
	if r.replacement, err = r.pattern.parseReplacement(template); err != nil {
		return r, "", fmt.Errorf("replacement %q: %w", template, err)
	}
	if rest, r.lower = strings.CutPrefix(rest, "L"); !r.lower {
		rest, r.upper = strings.CutPrefix(rest, "U")
	}
	return r, rest, nil
}

// cutAtSlash cuts at the first slash that no backslash escapes.
func cutAtSlash(text string) (before, after string, found bool) {
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '/':
			return text[:i], text[i+1:], true
		}
	}
	return text, "", false
}

func (list rules) apply(name string) (string, bool) {
	for _, r := range list {
		if r.pattern == nil {
			return name, true
		}
		if !r.pattern.whole.MatchString(name) {
			continue
		}
		mapped := r.pattern.replaceAll(name, r.replacement)
		// Unlike package strings, these agree with Java where one letter becomes two.
		switch {
		case r.lower:
			mapped = cases.Lower(language.English).String(mapped)
		case r.upper:
			mapped = cases.Upper(language.English).String(mapped)
		}
		return mapped, true
	}
	return "", false
}
