package client

import "github.com/klamm-io/klamm/internal/record"

// Limits of a headerDecoder.
const (
	minHeaderSlab       = 8
	maxHeaderSlab       = 2048
	maxHeaderNames      = 1024
	maxHeaderNameLength = 128
)

// headerDecoder makes headers without an allocation for each record. It cuts their slices from slabs, which are
// never reused, and shares one string among the headers that have the same name.
type headerDecoder struct {
	slab  []Header
	names map[string]string
	// The headers made since the last reset and before it, which tell how large a slab will be used up.
	made, madeBefore int
}

// reset lets go of the slab, whose used part keeps replies alive.
func (d *headerDecoder) reset() {
	d.slab, d.made, d.madeBefore = nil, 0, d.made
}

func (d *headerDecoder) slabSize() int {
	return min(max(d.made, d.madeBefore, minHeaderSlab), maxHeaderSlab)
}

func (d *headerDecoder) decode(encoded record.Headers) []Header {
	headers := d.slab
	for h := range encoded.All() {
		if len(headers) == cap(headers) {
			headers = append(make([]Header, 0, 2*len(headers)+d.slabSize()), headers...)
		}
		headers = append(headers, Header{Key: d.name(h.Key), Value: h.Value})
	}
	n := len(headers)
	d.slab, d.made = headers[n:], d.made+n
	return headers[:n:n]
}

func (d *headerDecoder) name(key []byte) string {
	name, ok := d.names[string(key)]
	if ok {
		return name
	}
	if d.names == nil || len(d.names) == maxHeaderNames {
		d.names = map[string]string{}
	}
	if name = string(key); len(name) <= maxHeaderNameLength {
		d.names[name] = name
	}
	return name
}
