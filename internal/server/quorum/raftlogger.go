package quorum

import (
	"fmt"
	"log/slog"

	"go.etcd.io/raft/v3"
)

// raftLogger sends Raft's messages to the node's log. Its information and warnings name nodes by Raft id, and what an
// operator needs of them is said elsewhere, so they are logged at debug level. Raft's own debug messages are dropped.
type raftLogger struct {
	*raft.DefaultLogger
	logger *slog.Logger
}

func newRaftLogger(logger *slog.Logger) raftLogger {
	logger = logger.With("part", "raft")
	return raftLogger{&raft.DefaultLogger{Logger: slog.NewLogLogger(logger.Handler(), slog.LevelWarn)}, logger}
}

func (l raftLogger) Info(v ...any) { l.logger.Debug(fmt.Sprint(v...)) }

func (l raftLogger) Infof(format string, v ...any) { l.logger.Debug(fmt.Sprintf(format, v...)) }

func (l raftLogger) Warningf(format string, v ...any) { l.Infof(format, v...) }
