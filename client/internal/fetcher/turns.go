package fetcher

// offer gives s a place in line, if it has something for the reader.
func (f *Fetcher) offer(s *Stream) {
	if !s.queued && f.loop.stream != s && s.readable() {
		s.queued = true
		f.ready = append(f.ready, s)
	}
}

// first returns the stream whose turn it is, or nil.
func (f *Fetcher) first() *Stream {
	for len(f.ready) > 0 {
		if s := f.ready[0]; s.readable() {
			return s
		}
		f.take()
	}
	return nil
}

func (f *Fetcher) take() *Stream {
	s := f.ready[0]
	f.ready[0], f.ready = nil, f.ready[1:]
	s.queued = false
	return s
}
