package testcluster

import (
	"bytes"
	"log/slog"
	"sync"
)

const maxLogBytes = 8 << 20

// logBuffer keeps the latest lines that were written to it.
type logBuffer struct {
	mu    sync.Mutex
	lines bytes.Buffer
}

func (b *logBuffer) logger(level slog.Leveler) *slog.Logger {
	return slog.New(slog.NewTextHandler(b, &slog.HandlerOptions{Level: level}))
}

func (b *logBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.lines.Len() > maxLogBytes {
		_, _ = b.lines.ReadBytes('\n')
	}
	return b.lines.Write(line)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.lines.String()
}
