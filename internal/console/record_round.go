package console

import (
	"context"
	"sync"
)

// A request is a Fetch to one broker. Only one for committed records is told which were aborted,
// so a scan asks for uncommitted ones only where that would stop short.
type request struct {
	leader      int32
	uncommitted bool
}

// ask returns where a lane's next fetch begins, and in which request.
func (s *scan) ask(l *lane) (*recordAsk, request) {
	ask := &recordAsk{partition: l.partition, offset: l.at, maxBytes: l.fetchBytes}
	if s.backward {
		if ask.offset -= min(l.span, l.unread()); l.at > l.stable() {
			ask.offset = max(ask.offset, l.stable())
		}
	}
	return ask, request{leader: l.leader, uncommitted: ask.offset >= l.stable()}
}

// fetchRound sends the requests for the lanes at once, and returns an answer for each lane.
func (s *scan) fetchRound(ctx context.Context, lanes []*lane) []*recordAsk {
	asks, requests, byRequest := make([]*recordAsk, len(lanes)), make([]request, len(lanes)), map[request][]*recordAsk{}
	for i, l := range lanes {
		asks[i], requests[i] = s.ask(l)
		byRequest[requests[i]] = append(byRequest[requests[i]], asks[i])
	}
	share := roundBytes / len(byRequest)
	var fetches sync.WaitGroup
	for r, asks := range byRequest {
		fetches.Go(func() { s.fetch(ctx, r.leader, r.uncommitted, share, asks...) })
	}
	fetches.Wait()

	sent := map[request]int{}
	for i, l := range lanes {
		ask, r := asks[i], requests[i]
		switch {
		case len(ask.batches) > 0:
			l.stalls = 0
		case byRequest[r][0] == ask:
			l.stalls++
		}
		if sent[r]+l.fetchBytes <= share { // Otherwise it was not its own size that held the lane back.
			l.fetchBytes = min(4*l.fetchBytes, maxLaneBytes)
		}
		sent[r] += ask.bytes
		s.fetched += int64(ask.bytes)
	}
	return asks
}
