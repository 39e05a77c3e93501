package network

import (
	"github.com/klamm-io/klamm/internal/server/stats"
)

// mark reads the clock only for a request that is timed.
func (s *Server) mark(span *stats.Span, stage stats.Stage) {
	if span.Timed() {
		s.markTimed(span, stage)
	}
}

// markTimed is apart from mark so that the compiler inlines that.
//
//go:noinline
func (s *Server) markTimed(span *stats.Span, stage stats.Stage) { span.Enter(stage, s.now()) }

// answered has a request's span go on with the buffer that holds its reply.
func (s *Server) answered(span *stats.Span, in *replyBuffer) {
	if span.Timed() {
		s.markTimed(span, stats.ReplyQueued)
		in.spans = append(in.spans, *span)
	}
}
