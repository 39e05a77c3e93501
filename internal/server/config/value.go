package config

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	maxInt  = math.MaxInt32
	maxLong = math.MaxInt64

	// century stands for "never", and is far from overflowing when added to a time.
	century = 100 * 365 * 24 * time.Hour
)

// A value ties a key to the field that it fills, as in package flag.
type value interface {
	// set checks text and stores it. It returns the spelling that DescribeConfigs gives.
	set(text string) (string, error)
	// accepts describes the valid values, so as to follow "must be".
	accepts() string
	configType() kmsg.ConfigType
}

func mustBe(v value) error { return errors.New("must be " + v.accepts()) }

// bounds is a range of whole numbers. Its upper end decides the type that clients see.
type bounds struct{ min, max int64 }

func (b bounds) parse(text string) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < b.min || n > b.max {
		return 0, fmt.Errorf("must be a whole number from %d to %d", b.min, b.max)
	}
	return n, nil
}

func (b bounds) accepts() string {
	switch {
	case b.min == math.MinInt64:
		return "any"
	case b.max == maxLong || b.max == maxInt:
		return fmt.Sprintf("%d or more", b.min)
	}
	return fmt.Sprintf("%d to %d", b.min, b.max)
}

func (b bounds) configType() kmsg.ConfigType {
	if b.max > maxInt {
		return kmsg.ConfigTypeLong
	}
	return kmsg.ConfigTypeInt
}

type integer interface{ int | int16 | int32 | int64 }

type numberValue[T integer] struct {
	bounds
	to *T
}

func number[T integer](to *T, lowest, highest int64) value {
	return numberValue[T]{bounds{lowest, highest}, to}
}

func (v numberValue[T]) set(text string) (string, error) {
	n, err := v.parse(text)
	if err != nil {
		return "", err
	}
	*v.to = T(n)
	return strconv.FormatInt(n, 10), nil
}

// limit is a number for which every negative value means no limit, and is stored as -1.
func limit(to *int64, lowest int64) value {
	return then{number(to, lowest, maxLong), func(string) error {
		*to = max(*to, -1)
		return nil
	}}
}

// duration is a number of units. One that is negative or too long to count means never.
func duration(to *time.Duration, unit time.Duration, lowest, highest int64) value {
	var n int64
	return then{number(&n, lowest, highest), func(string) error {
		*to = century
		if n >= 0 && n < int64(century/unit) {
			*to = time.Duration(n) * unit
		}
		return nil
	}}
}

func millis(to *time.Duration, lowest, highest int64) value {
	return duration(to, time.Millisecond, lowest, highest)
}

type ratio struct{ to *float64 }

func (v ratio) set(text string) (string, error) {
	f, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(f) || f < 0 || f > 1 {
		return "", mustBe(v)
	}
	*v.to = f
	return strconv.FormatFloat(f, 'f', -1, 64), nil
}

func (ratio) accepts() string             { return "0.0 to 1.0" }
func (ratio) configType() kmsg.ConfigType { return kmsg.ConfigTypeDouble }

type boolean struct{ to *bool }

func (v boolean) set(text string) (string, error) {
	text = strings.ToLower(text)
	if text != "true" && text != "false" {
		return "", mustBe(v)
	}
	*v.to = text == "true"
	return text, nil
}

func (boolean) accepts() string             { return "true or false" }
func (boolean) configType() kmsg.ConfigType { return kmsg.ConfigTypeBoolean }

// line is free text.
type line struct{ to *string }

func (v line) set(text string) (string, error) {
	switch {
	case strings.ContainsRune(text, unicode.ReplacementChar):
		return "", errNotText
	case strings.ContainsFunc(text, unicode.IsControl):
		return "", errors.New(`holds a control character; in a properties file, write / or \\ for \`)
	case strings.Contains(text, "${"):
		return "", errPlaceholder
	case strings.IndexAny(text, `"'“‘`) == 0:
		return "", errors.New("is in quotes, which would become part of the value; remove them")
	case strings.Contains(text, " #") || strings.Contains(text, " //"):
		return "", errors.New("ends in a comment, which would become part of the value; give the comment its own line")
	}
	*v.to = text
	return text, nil
}

func (line) accepts() string             { return "" }
func (line) configType() kmsg.ConfigType { return kmsg.ConfigTypeString }

// verbatim is text that is another package's to parse.
type verbatim struct{ to *string }

func (v verbatim) set(text string) (string, error) {
	*v.to = text
	return text, nil
}

func (verbatim) accepts() string             { return "" }
func (verbatim) configType() kmsg.ConfigType { return kmsg.ConfigTypeString }

type choice struct {
	to *string
	of []string
}

func oneOf(to *string, of ...string) value { return choice{to, of} }

func (v choice) set(text string) (string, error) {
	if !slices.Contains(v.of, text) {
		return "", mustBe(v)
	}
	*v.to = text
	return text, nil
}

func (v choice) accepts() string {
	last := len(v.of) - 1
	return strings.Join(v.of[:last], ", ") + " or " + v.of[last]
}

func (choice) configType() kmsg.ConfigType { return kmsg.ConfigTypeString }

// anyCase takes a value in upper case too.
type anyCase struct{ value }

func (v anyCase) set(text string) (string, error) { return v.value.set(strings.ToLower(text)) }

// upperCase takes a value in lower case too.
type upperCase struct{ value }

func (v upperCase) set(text string) (string, error) { return v.value.set(strings.ToUpper(text)) }

// list is a set of items with commas between, which store checks and keeps.
type list struct {
	form  string
	store func(items []string) error
}

func (v list) set(text string) (string, error) {
	if _, err := (line{new(string)}).set(text); err != nil {
		return "", err
	}
	items := splitList(text)
	return strings.Join(items, ","), v.store(items)
}

func (v list) accepts() string           { return v.form }
func (list) configType() kmsg.ConfigType { return kmsg.ConfigTypeList }

// keep stores a list's items as they are.
func keep(to *[]string) func([]string) error {
	return func(items []string) error {
		*to = items
		return nil
	}
}

// splitList returns the distinct items of a list, in order.
func splitList(text string) []string {
	var items []string
	seen := map[string]bool{"": true}
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); !seen[item] {
			items, seen[item] = append(items, item), true
		}
	}
	return items
}

// then adds a step to a value, which runs once the value has accepted a text.
type then struct {
	value
	step func(text string) error
}

func (v then) set(text string) (string, error) {
	text, err := v.value.set(text)
	if err != nil {
		return "", err
	}
	return text, v.step(text)
}

// only narrows a value to the one text that klamm can honour.
type only struct {
	value
	text, because string
}

func (v only) set(text string) (string, error) {
	text, err := v.value.set(text)
	if err == nil && text != v.text {
		err = fmt.Errorf("cannot be honoured, because %s; remove the setting", v.because)
	}
	return text, err
}

func (v only) accepts() string {
	if v.text == "" {
		return "only empty"
	}
	return "only " + v.text
}
