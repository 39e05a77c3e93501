package api_test

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/nodetest"
)

func TestPatternOfTransactionalIDsIsBoundedAndMatchesTheWholeID(t *testing.T) {
	onGroupNode(t, nil, func(n *groupNode) {
		n.findCoordinator(&kmsg.FindCoordinatorRequest{Version: 3, CoordinatorType: 1, CoordinatorKey: "a.b"})
		for _, id := range []string{"a.b", "a-b", "a.bc"} {
			req := &kmsg.InitProducerIDRequest{TransactionalID: &id, TransactionTimeoutMillis: 1000}
			n.wantCode("InitProducerId", nodetest.Ask[*kmsg.InitProducerIDResponse](n.conn, req).ErrorCode, nil)
		}
		list := func(pattern string, want error) (ids []string) {
			req := &kmsg.ListTransactionsRequest{Version: 2, DurationFilterMillis: -1, TransactionalIDPattern: &pattern}
			resp := nodetest.Ask[*kmsg.ListTransactionsResponse](n.conn, req)
			n.wantCode("ListTransactions", resp.ErrorCode, want)
			for _, listed := range resp.TransactionStates {
				ids = append(ids, listed.TransactionalID)
			}
			return ids
		}
		n.wantLines("a quotation to the end", list(`\Qa.b`, nil), "a.b")
		n.wantLines("alternatives", list(`a|a-b`, nil), "a-b")
		list(strings.Repeat("(?:a?){1000}", 100), kerr.InvalidRegularExpression)
	})
}
