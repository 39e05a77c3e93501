// Package jaas reads Java's login configuration: a sasl.jaas.config line, or a file of named sections.
// The text holds passwords, and a slip can put one anywhere in it, so an error gives a position and quotes nothing.
package jaas

import (
	"slices"
	"strings"
)

// A Module is one entry: CLASS FLAG NAME=VALUE ... ;
type Module struct {
	Class   string
	Flag    string // required, requisite, sufficient or optional.
	Options map[string]string
}

// String leaves out the options, which hold passwords.
func (m Module) String() string { return m.Class + " " + m.Flag }

// GoString is as String.
func (m Module) GoString() string { return m.String() }

var flags = []string{"required", "requisite", "sufficient", "optional"}

// Parse reads a sasl.jaas.config line, which has at least one module.
func Parse(text string) ([]Module, error) {
	s := &scanner{text: text}
	var modules []Module
	for len(modules) == 0 || !s.atEnd() {
		modules = append(modules, s.module())
	}
	if s.err != nil {
		return nil, s.err
	}
	return modules, nil
}

// ParseFile reads the sections of a file, each of which is NAME { MODULE ... };
func ParseFile(text string) (map[string][]Module, error) {
	s := &scanner{text: text}
	sections := map[string][]Module{}
	for !s.atEnd() {
		name := s.name()
		if name == "" || !s.accept('{') {
			s.fail("expected a section, such as KafkaServer { ... };")
		}
		if _, twice := sections[name]; twice {
			s.fail("an earlier section has the same name")
		}
		sections[name] = s.section()
	}
	if s.err != nil {
		return nil, s.err
	}
	return sections, nil
}

func (s *scanner) section() (modules []Module) {
	for !s.accept('}') {
		if s.atEnd() {
			s.fail("the section has no closing }")
			return nil
		}
		modules = append(modules, s.module())
	}
	s.accept(';')
	return modules
}

func (s *scanner) module() Module {
	m := Module{Class: s.word(), Options: map[string]string{}}
	if m.Class == "" {
		s.fail("expected the class of a login module, with no quotes around the entry")
	}
	if m.Flag = strings.ToLower(s.word()); !slices.Contains(flags, m.Flag) {
		s.fail(`expected "required" and a space after the class; only the last option of an entry ends in ;`)
	}
	for !s.accept(';') && !s.at('}') {
		if s.atEnd() {
			// To let this pass would be to lose, unseen, the options on lines that were not joined to this one.
			s.fail(`the entry does not end in ; (in a properties file, each of its lines but the last must end in \)`)
			break
		}
		name := s.name()
		if name == "" || !s.accept('=') {
			s.fail(`expected NAME="VALUE" or the closing ;`)
		}
		m.Options[name] = s.value()
	}
	return m
}
