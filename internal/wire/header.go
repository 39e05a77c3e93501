package wire

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ErrMalformed marks a request that cannot be decoded. Its connection must be closed.
var ErrMalformed = errors.New("malformed request")

// RequestHeader identifies a request, and is all that is needed to frame its reply.
// It does not point into the frame.
type RequestHeader struct {
	Key, Version  int16
	CorrelationID int32
}

// ParseRequest splits a frame, without its length prefix. The client id and the body point into the frame.
func ParseRequest(frame []byte) (h RequestHeader, clientID, body []byte, err error) {
	d := decoder{Reader: kbin.Reader{Src: frame}}
	h = RequestHeader{Key: d.Int16(), Version: d.Int16(), CorrelationID: d.Int32()}
	clientID = d.nullableText() // Never compact, so that any broker can read it (KIP-482).
	d.flexible = h.flexible()
	d.skipTags()
	if !d.Ok() {
		return h, nil, nil, fmt.Errorf("%w: the frame of %d bytes ends inside its header", ErrMalformed, len(frame))
	}
	return h, clientID, d.Src, nil
}

// DecodeRequest decodes a body with kmsg. The result does not point into body, although kmsg's byte
// fields otherwise would. It can be far larger than body: see [MaxDecodedBytes].
func DecodeRequest(h RequestHeader, body []byte) (kmsg.Request, error) {
	req := RequestForKey(h.Key)
	if req == nil || h.Version < 0 || h.Version > req.MaxVersion() {
		return nil, fmt.Errorf("%w: unknown API key %d or version %d", ErrMalformed, h.Key, h.Version)
	}
	if err := checkEntries(h, body); err != nil {
		return nil, err
	}
	req.SetVersion(h.Version)
	if err := req.ReadFrom(bytes.Clone(body)); err != nil {
		return nil, errShortBody(h)
	}
	return req, nil
}

func errShortBody(h RequestHeader) error {
	return fmt.Errorf("%w: the body of %s v%d is cut short, or has a wrong length in it",
		ErrMalformed, NameForKey(h.Key), h.Version)
}

// Flexible reports whether a version of an API has compact lengths and tagged fields (KIP-482).
func Flexible(key, version int16) bool {
	first := firstFlexibleVersions()
	return key >= 0 && int(key) < len(first) && int(version) >= first[key]
}

func (h RequestHeader) flexible() bool { return Flexible(h.Key, h.Version) }

// firstFlexibleVersions is indexed by API key. Asking kmsg each time would allocate a request.
var firstFlexibleVersions = sync.OnceValue(func() []int {
	first := make([]int, kmsg.MaxKey+1)
	for key := range first {
		first[key] = math.MaxInt
		req := kmsg.RequestForKey(int16(key))
		if req == nil {
			continue
		}
		for version := req.MaxVersion(); version >= 0; version-- {
			if req.SetVersion(version); req.IsFlexible() {
				first[key] = int(version)
			}
		}
	}
	return first
})
