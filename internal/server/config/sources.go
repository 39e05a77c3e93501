package config

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/magiconair/properties"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileBytes = 1 << 20

// Sources is where settings come from. For one key, a later field beats an earlier one.
type Sources struct {
	File string   // The path of a properties file, or empty.
	Env  []string // As os.Environ returns it.
	Set  map[string]string

	DataDir string // If not empty, it is log.dirs.
	Listen  string // If not empty, it is the HOST:PORT of the only listener.
}

// A rank is the strength of a source.
type rank int

const (
	fromFile          rank = iota
	fromKafkaVariable      // Which may well be meant for another program.
	fromCfgVariable
	fromKlammVariable
	fromCaller
)

// A setting is a value as someone gave it, not yet checked.
type setting struct {
	text   string
	origin string // The file or variable, for messages. Empty for any other source.
	rank   rank

	inFile   bool   // The text is the path of a file that holds the value.
	replaces string // For listeners that Sources.Listen has set, the value that they would have had.
}

// settings has the strongest setting under each name.
type settings map[string]setting

func (s Sources) read(variables map[string]string) (settings, error) {
	all := settings{}
	if s.File != "" {
		values, err := ReadProperties(s.File)
		if err != nil {
			return nil, fmt.Errorf("read settings: %w", err)
		}
		for name, text := range values {
			all[strings.TrimSpace(name)] = setting{text: text, origin: s.File}
		}
	}
	all.readVariables(variables)
	for name, text := range s.Set {
		all[strings.TrimSpace(name)] = setting{text: text, rank: fromCaller}
	}
	if strings.Contains(s.DataDir, ",") { // It would be read as a list of folders.
		return nil, fmt.Errorf("the data folder %q has a comma in its path; choose another", s.DataDir)
	}
	if s.DataDir != "" {
		all["log.dirs"] = setting{text: s.DataDir, rank: fromCaller}
	}
	if s.Listen != "" {
		listener := plaintext + "://" + s.Listen
		if _, ok := parseEndpoint(listener); !ok {
			return nil, fmt.Errorf("cannot listen on %q; give a host and a port, such as localhost:9092", s.Listen)
		}
		all["listeners"] = setting{text: listener, rank: fromCaller, replaces: all["listeners"].text}
	}
	return all, nil
}

// readText returns a small file as UTF-8.
func readText(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	decoded := transform.NewReader(f, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
	data, err := io.ReadAll(io.LimitReader(decoded, maxFileBytes+1))
	switch {
	case err != nil:
		return "", err
	case len(data) > maxFileBytes:
		return "", fmt.Errorf("%q is larger than %d bytes, so it is not a file of settings", path, maxFileBytes)
	case slices.Contains(data, 0):
		return "", fmt.Errorf("%q is not text in UTF-8, or in UTF-16 with a byte order mark; save it as UTF-8", path)
	}
	return string(data), nil
}

var (
	lineEnd    = regexp.MustCompile(`[ \t]*\r?\n`)
	lineNumber = regexp.MustCompile(`Line [0-9]+`) // The rest of the parser's message may quote a secret.
)

// ReadProperties reads a Java properties file, however it was saved. Its errors quote nothing from the file.
func ReadProperties(path string) (map[string]string, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	values, err := parseProperties(text)
	if err != nil {
		return nil, fmt.Errorf("%q: %w", path, err)
	}
	return values, nil
}

func parseProperties(text string) (map[string]string, error) {
	// The parser continues a line only if LF directly follows the backslash.
	text = lineEnd.ReplaceAllString(text, "\n")
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	parsed, err := loader.LoadBytes([]byte(text))
	if err != nil {
		return nil, errors.New(lineNumber.FindString(err.Error()) + ` must be KEY=VALUE, with / or \\ for \`)
	}
	return parsed.Map(), nil
}
