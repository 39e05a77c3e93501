package storage

// hints remembers where the last few reads and rounds ended, because that is where the next reads start and stop.
type hints struct {
	places [8]hint
	next   uint8
}

// hint is the position of the first batch in a segment that reaches an offset. It does not begin before that.
type hint struct {
	segment     *segment
	offset, pos int64
}

func (h *hints) add(seg *segment, offset, pos int64) {
	const count = uint8(len(h.places))
	if place := (hint{seg, offset, pos}); place != h.places[(h.next-1)%count] {
		h.places[h.next%count] = place
		h.next++
	}
}

// position returns where offset is in the view, or -1 if that takes a search. It is called with the mutex held.
func (h *hints) position(v *view, offset int64) int64 {
	switch {
	case offset <= v.base:
		return 0
	case offset >= v.end:
		return v.size
	}
	for i := range h.places {
		if place := &h.places[i]; place.offset == offset && place.segment == v.segment {
			return place.pos
		}
	}
	return -1
}
