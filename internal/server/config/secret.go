package config

import (
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"unicode"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A Secret is a password or a key. It hides its text however it is printed, and string(s) gives it.
type Secret string

const hidden = "[hidden]"

func (Secret) String() string               { return hidden }
func (Secret) GoString() string             { return hidden }
func (Secret) LogValue() slog.Value         { return slog.StringValue(hidden) }
func (Secret) MarshalText() ([]byte, error) { return []byte(hidden), nil }

// Format keeps package fmt from printing the values as they were set, secrets among them.
func (c Config) Format(f fmt.State, _ rune) { fmt.Fprintf(f, "the settings of node %d", c.NodeID) }

// Format hides the secrets.
func (d Dynamic) Format(f fmt.State, _ rune) {
	fmt.Fprintf(f, "{%v %v}", Redacted(d.Broker), Redacted(d.Cluster))
}

// Redacted returns a copy of a broker's run-time settings that is fit to show.
func Redacted(values map[string]string) map[string]string {
	shown := make(map[string]string, len(values))
	for name, text := range values {
		if k := findScoped(scopedKeys(), name); k != nil && k.sensitive() {
			text = hidden
		}
		shown[name] = text
	}
	return shown
}

// A secretValue is one that is never described or quoted. Nor may the errors of store quote it.
type secretValue struct {
	form  string
	store func(text string) error
}

// password is a secret of any form.
func password[T ~string](to *T) value {
	return secretValue{"", func(text string) error {
		*to = T(text)
		return nil
	}}
}

func (v secretValue) set(text string) (string, error) {
	if strings.ContainsRune(text, unicode.ReplacementChar) {
		return "", errNotText
	}
	return text, v.store(text)
}

func (v secretValue) accepts() string           { return strings.TrimSuffix("secret: "+v.form, ": ") }
func (secretValue) configType() kmsg.ConfigType { return kmsg.ConfigTypePassword }

var errNotText = errors.New("is not valid text; save the file as UTF-8")

func (k *key) sensitive() bool { return k.value.configType() == kmsg.ConfigTypePassword }

// strayedSecret finds where a secret may begin in a value that should have none: a URL with a password, or a line
// that a stray backslash has joined to the next.
var strayedSecret = regexp.MustCompile(`(?is)((password|secret|jaas|\.key|\.users)[\w.]*\s*=).*|(://)[^/,]*@.*`)

// invalid words the refusal of a value that is no secret.
func invalid(name, text string, reason error) error {
	return fmt.Errorf("%s=%.200q %w", name, strayedSecret.ReplaceAllString(text, "$1$3"+hidden), reason)
}
