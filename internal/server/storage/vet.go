package storage

// A start reads only what follows the last checkpoint, and sendfile checks nothing. So the first Fetch to reach bytes
// from before the start checks them, and a consumer never gets what was damaged while the node was down.

// noteInherited is called once, when recovery is done.
func (s *Store) noteInherited() {
	for _, l := range s.Logs() {
		for _, seg := range l.segments {
			seg.inherited = seg.written
		}
	}
}

// vet checks the span's batches, unless that has been done. Damage takes the log offline.
func (s *span) vet() error {
	l, vetted := s.log, &s.segment.vetted
	l.mu.Lock()
	pos := s.from
	if vetted.from <= pos && pos <= vetted.to {
		pos = vetted.to
	}
	l.mu.Unlock()
	if pos >= min(s.to, s.inherited) {
		return nil
	}
	for b, err := range s.batches(pos, min(readWindow, s.to-pos)) {
		if err != nil {
			return err
		}
		if err := s.checkPlace(b, pos, s.base, s.next); err != nil {
			return s.failed(pos, err)
		}
		if pos += int64(len(b)); pos >= s.to {
			break
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if s.from > vetted.to || s.to < vetted.from {
		vetted.from, vetted.to = s.from, s.to
	}
	vetted.from, vetted.to = min(vetted.from, s.from), max(vetted.to, s.to)
	if vetted.from == 0 && vetted.to >= s.inherited {
		s.segment.inherited = 0
	}
	return nil
}
