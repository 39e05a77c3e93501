package login

import (
	"errors"
	"strings"
)

// gs2Header begins the first message of SCRAM and of OAUTHBEARER (RFC 5801).
type gs2Header struct {
	text  string // With both of its commas.
	actAs string
}

// cutGS2Header returns a message's header, and what follows it.
func cutGS2Header(message string) (h gs2Header, rest string, _ error) {
	fields := strings.SplitN(message, ",", 3)
	switch {
	case len(fields) == 3 && strings.HasPrefix(fields[0], "p="):
		return h, "", errors.New("it asked for channel binding, which Kafka's protocol does not have")
	case len(fields) != 3 || fields[0] != "n" && fields[0] != "y":
		return h, "", errMalformed
	}
	h.text, rest = message[:len(message)-len(fields[2])], fields[2]
	if fields[1] == "" {
		return h, rest, nil
	}
	var ok bool
	if h.actAs, ok = parseName(fields[1], "a="); !ok {
		return h, "", errMalformed
	}
	return h, rest, nil
}

// errMalformed quotes nothing, since a message that makes no sense may be another mechanism's, with its password.
var errMalformed = errors.New("its message is not one of this mechanism")

var nameEscapes = strings.NewReplacer("=2C", ",", "=3D", "=")

// parseName returns the name in a field, with the escapes of RFC 5802 undone.
func parseName(field, prefix string) (name string, ok bool) {
	escaped, ok := strings.CutPrefix(field, prefix)
	if !ok || strings.Count(escaped, "=") != strings.Count(escaped, "=2C")+strings.Count(escaped, "=3D") {
		return "", false
	}
	return nameEscapes.Replace(escaped), true
}
