package api

import (
	"context"
	"errors"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/login"
	"github.com/klamm-io/klamm/internal/server/stats"
	"github.com/klamm-io/klamm/internal/wire"
)

// counted gives each row its counts.
func counted(rows []*api, traffic *stats.Traffic) []*api {
	for _, a := range rows {
		a.stats = traffic.API(a.name())
	}
	return rows
}

// count notes a batch that was stored.
func (p *produce) count(b record.Batch) {
	p.server.traffic.Produced(p.topic.Traffic, int64(b.Count()), int64(len(b)))
}

// count notes the records and the errors of a reply that was just built.
func (f *fetch) count(reply *wire.FetchReply) {
	failed := false
	for _, p := range f.session.pending {
		if p.served {
			f.call.server.traffic.Fetched(p.traffic, int64(p.bytes))
		}
		failed = failed || p.found.ErrorCode != 0
	}
	if failed {
		countErrors(f.call.stats, reply)
	}
}

// countShared notes records that go to a member of a share group, and returns their size.
func (s *Server) countShared(topicID [16]byte, runs []wire.Records) (bytes int) {
	for _, run := range runs {
		bytes += run.Len()
	}
	if topic := s.replicas.TopicByID(topicID); topic != nil {
		s.traffic.Fetched(topic.Traffic, int64(bytes))
	}
	return bytes
}

// countLogin notes a step of a login, if that has failed and the client is to blame.
func (conn *connection) countLogin(err error) {
	if err != nil && !errors.Is(err, login.ErrUndecided) && !errors.Is(err, context.Canceled) {
		conn.reception.failedLogins[conn.call.Listener.Name].Add(1)
	}
}

// FailedLogins returns how many logins a listener has refused.
func (r *Reception) FailedLogins(listener string) int64 { return r.failedLogins[listener].Load() }
