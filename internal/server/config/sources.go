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

// A setting is a value as someone gave it, not yet checked.
type setting struct {
	text   string
	origin string // The file or variable, for messages. Empty for any other source.

	foreign bool // It is a variable that may well be meant for another program.
	stray   bool // It is a line whose key looks like none, and may be part of a password or private key.
}

// read returns the strongest setting of each key.
func (s Sources) read() (map[string]setting, error) {
	settings := map[string]setting{}
	if s.File != "" {
		if err := readFile(s.File, settings); err != nil {
			return nil, fmt.Errorf("read settings: %w", err)
		}
	}
	readEnv(s.Env, settings)
	for name, text := range s.Set {
		settings[strings.TrimSpace(name)] = setting{text: text}
	}
	if strings.Contains(s.DataDir, ",") { // It would be read as a list of folders.
		return nil, fmt.Errorf("the data folder %q has a comma in its path; choose another", s.DataDir)
	}
	if s.DataDir != "" {
		settings["log.dirs"] = setting{text: s.DataDir}
	}
	if s.Listen != "" {
		listener := plaintext + "://" + s.Listen
		if _, ok := parseEndpoint(listener); !ok {
			return nil, fmt.Errorf("cannot listen on %q; give a host and a port, such as localhost:9092", s.Listen)
		}
		settings["listeners"] = setting{text: listener}
	}
	return settings, nil
}

func readFile(path string, into map[string]setting) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := readProperties(f, path, into); err != nil {
		return fmt.Errorf("%q: %w", path, err)
	}
	return nil
}

var (
	keyForm    = regexp.MustCompile(`^[a-z][a-z0-9_-]*(\.[a-z0-9_-]+)+$|^(KAFKA|KLAMM)(_[A-Z0-9]+)+$`)
	lineEnd    = regexp.MustCompile(`[ \t]*\r?\n`)
	lineNumber = regexp.MustCompile(`Line [0-9]+`) // The rest of the parser's message may quote a secret.
)

func readProperties(r io.Reader, origin string, into map[string]setting) error {
	decoded := transform.NewReader(r, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
	data, err := io.ReadAll(io.LimitReader(decoded, maxFileBytes+1))
	if err != nil {
		return err
	}
	if len(data) > maxFileBytes {
		return fmt.Errorf("larger than %d bytes, so not a properties file", maxFileBytes)
	}
	if slices.Contains(data, 0) {
		return errors.New("not text in UTF-8, or in UTF-16 with a byte order mark; save it as UTF-8")
	}
	// The parser continues a line only if LF directly follows the backslash.
	text := lineEnd.ReplaceAll(data, []byte("\n"))
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	parsed, err := loader.LoadBytes(text)
	if err != nil {
		return fmt.Errorf(`%s must be KEY=VALUE, with / or \\ for \`, lineNumber.FindString(err.Error()))
	}
	for name, text := range parsed.Map() {
		name = strings.TrimSpace(name)
		into[name] = setting{text: text, origin: origin, stray: !keyForm.MatchString(name)}
	}
	return nil
}

var (
	// Kubernetes defines such variables for a service, and some are named kafka or klamm.
	serviceVariable = regexp.MustCompile(`^\w+_(SERVICE_(HOST|PORT)|PORT_[0-9]+_(TCP|UDP|SCTP)|PORT=(tcp|udp|sctp)://)`)

	// Kafka's container images spell keys this way.
	variableToKey = strings.NewReplacer("___", "-", "__", "_", "_", ".")
)

// brokersVariable is for the commands that are clients, which may share a shell with the broker.
const brokersVariable = "KLAMM_BROKERS"

func readEnv(env []string, into map[string]setting) {
	variables := map[string]string{}
	for _, pair := range env {
		name, text, _ := strings.Cut(pair, "=")
		variables[name] = text
	}
	for _, name := range []string{"CLUSTER_ID", "KAFKA_KRAFT_CLUSTER_ID"} {
		if text := variables[name]; text != "" {
			into["cluster.id"] = setting{text: text, origin: name}
		}
	}
	for _, prefix := range []string{"KAFKA_", "KAFKA_CFG_", "KLAMM_"} { // Weakest first.
		for name, text := range variables {
			rest, ok := strings.CutPrefix(name, prefix)
			if !ok || strings.HasPrefix(rest, "CFG_") || name == brokersVariable || serviceVariable.MatchString(name+"="+text) {
				continue
			}
			key := variableToKey.Replace(strings.ToLower(rest))
			into[key] = setting{text: text, origin: name, foreign: prefix == "KAFKA_"}
		}
	}
}
