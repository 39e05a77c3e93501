package node

import (
	"context"
	"log/slog"
)

// LogFrom returns a logger that drops what is below a level, and passes the rest to another.
func LogFrom(level slog.Leveler, to *slog.Logger) *slog.Logger {
	return slog.New(levelFilter{to.Handler(), level})
}

type levelFilter struct {
	slog.Handler
	level slog.Leveler
}

func (f levelFilter) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= f.level.Level() && f.Handler.Enabled(ctx, level)
}

func (f levelFilter) WithAttrs(attrs []slog.Attr) slog.Handler {
	return levelFilter{f.Handler.WithAttrs(attrs), f.level}
}

func (f levelFilter) WithGroup(name string) slog.Handler {
	return levelFilter{f.Handler.WithGroup(name), f.level}
}
