package quorum

import (
	"fmt"
	"log/slog"

	"go.etcd.io/raft/v3"
)

// raftLogger sends Raft's messages to the node's log. What Raft calls information is routine to an operator,
// and so is logged at debug level. Raft's own debug messages are dropped.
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
