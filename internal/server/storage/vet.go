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
	part := s.view // It ends with the span, so that nothing further is read. The span has pinned the file.
	part.size, part.end = s.to, min(s.next, s.end)
	for _, err := range part.batches(pos, readWindow) {
		if err != nil {
			return err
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
