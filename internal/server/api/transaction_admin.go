package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/auth"
	"github.com/klamm-io/klamm/internal/server/group/pattern"
	"github.com/klamm-io/klamm/internal/server/txn"
)

func (s *Server) describeTransactions(c *Call, req *kmsg.DescribeTransactionsRequest) kmsg.Response {
	ids, _ := distinct(req.TransactionalIDs, itself)
	describe := func(ctx context.Context, i int) kmsg.DescribeTransactionsResponseTransactionState {
		var d txn.Description
		err := c.permit(ids[i])
		if err == nil {
			d, err = s.transactions.Describe(ctx, ids[i])
		}
		reply := kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: ids[i], ErrorCode: codeFor(err)}
		if err != nil {
			return reply
		}
		reply.State, reply.ProducerID, reply.ProducerEpoch = d.State.String(), d.Producer.ID, d.Producer.Epoch
		reply.TimeoutMillis, reply.StartTimestamp = int32(d.Timeout.Milliseconds()), d.StartedMs
		for topic, partitions := range txn.ByTopic(d.Partitions) {
			if c.maySee(topic) {
				reply.Topics = append(reply.Topics, kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: topic, Partitions: partitions})
			}
		}
		return reply
	}
	return &kmsg.DescribeTransactionsResponse{TransactionStates: askEach(c, len(ids), describe)}
}

func (s *Server) listTransactions(c *Call, req *kmsg.ListTransactionsRequest) kmsg.Response {
	resp := kmsg.NewPtrListTransactionsResponse()
	filter := &txn.List{LongerThanMs: req.DurationFilterMillis}
	filter.States, resp.UnknownStateFilters = statesNamed(req.StateFilters)
	if len(req.ProducerIDFilters) > 0 {
		filter.ProducerIDs = make(map[int64]bool)
		for _, id := range req.ProducerIDFilters {
			filter.ProducerIDs[id] = true
		}
	}
	matches, err := matcherOf(req.TransactionalIDPattern)
	if err != nil {
		resp.ErrorCode = codeFor(err)
		return resp
	}
	c.Yield()
	c.enter(s.lanes.listing)
	listed, err := s.transactions.List(c.Context(), filter)
	resp.ErrorCode = codeFor(err)
	for _, d := range listed {
		if !c.may(c.api.needs, d.ID) {
			continue
		}
		if passes, err := matches(d.ID); err != nil {
			return &kmsg.ListTransactionsResponse{ErrorCode: codeFor(err)}
		} else if passes {
			resp.TransactionStates = append(resp.TransactionStates, kmsg.ListTransactionsResponseTransactionState{
				TransactionalID: d.ID, ProducerID: d.Producer.ID, TransactionState: d.State.String(),
			})
		}
	}
	return resp
}

// maxListingSteps is about a second of matching.
const maxListingSteps = 200_000_000

// matcherOf returns the test of the ids of one listing against an expression. It runs in the handler, where a costly
// one holds up no transaction. With no expression, or an empty one, every id passes.
func matcherOf(expression *string) (func(id string) (bool, error), error) {
	if expression == nil || *expression == "" {
		return func(string) (bool, error) { return true, nil }, nil
	}
	matcher, err := pattern.NewMatcher(*expression)
	steps := maxListingSteps
	return func(id string) (bool, error) {
		matches, spent := matcher.Match(id, steps)
		if steps -= spent; steps < 0 {
			return false, kerr.InvalidRegularExpression
		}
		return matches, nil
	}, err
}

// statesNamed returns nil for no names.
func statesNamed(names []string) (states map[txn.State]bool, unknown []string) {
	if len(names) > 0 {
		states = make(map[txn.State]bool)
	}
	for _, name := range names {
		if state, err := kmsg.ParseTransactionState(name); err == nil && state.String() == name {
			states[state] = true
		} else {
			unknown = append(unknown, name)
		}
	}
	return states, unknown
}

// writeTxnMarkers is for operators, who abort a hung transaction with it (KIP-664). Coordinators have their own way.
func (s *Server) writeTxnMarkers(c *Call, req *kmsg.WriteTxnMarkersRequest) kmsg.Response {
	var refusal error
	if !c.mayOnCluster(kmsg.ACLOperationClusterAction) {
		refusal = c.permit(auth.Cluster)
	}
	ctx, cancel := c.within(0)
	defer cancel()
	resp := kmsg.NewPtrWriteTxnMarkersResponse()
	for _, m := range req.Markers {
		answer := kmsg.WriteTxnMarkersResponseMarker{ProducerID: m.ProducerID}
		marker := record.Marker{ProducerID: m.ProducerID, ProducerEpoch: m.ProducerEpoch, CoordinatorEpoch: m.CoordinatorEpoch, Commit: m.Committed}
		for _, t := range m.Topics {
			answer.Topics = append(answer.Topics, s.writeMarker(ctx, c, marker, t, refusal))
		}
		resp.Markers = append(resp.Markers, answer)
	}
	return resp
}

func (s *Server) writeMarker(
	ctx context.Context, c *Call, marker record.Marker, t kmsg.WriteTxnMarkersRequestMarkerTopic, refusal error,
) kmsg.WriteTxnMarkersResponseMarkerTopic {
	if refusal == nil && (marker.ProducerID < 0 || marker.ProducerEpoch < 0) {
		refusal = kerr.InvalidRequest
	}
	var errs []error
	if refusal == nil {
		partitions := make([]txn.Partition, len(t.Partitions))
		for i, n := range t.Partitions {
			partitions[i] = txn.Partition{Topic: t.Topic, Partition: n}
		}
		errs = s.transactions.WriteMarker(ctx, marker, partitions)
	}
	reply := kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: t.Topic}
	for i, n := range t.Partitions {
		err := refusal
		if err == nil {
			err = errs[i]
		}
		reply.Partitions = append(reply.Partitions, kmsg.WriteTxnMarkersResponseMarkerTopicPartition{Partition: n, ErrorCode: c.code(err)})
	}
	return reply
}
