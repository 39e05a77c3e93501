package wire

import "github.com/twmb/franz-go/pkg/kbin"

// ParseSASLAuthenticate returns the message in a request's body, into which it points. Anyone may send one, so
// unlike [DecodeRequest] it makes nothing of the tags that may follow.
func ParseSASLAuthenticate(h RequestHeader, body []byte) ([]byte, error) {
	r := kbin.Reader{Src: body}
	read := r.Bytes
	if h.flexible() {
		read = r.CompactBytes
	}
	if message := read(); r.Ok() {
		return message, nil
	}
	return nil, errShortBody(h)
}
