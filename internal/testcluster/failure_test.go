package testcluster

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestFailureNamesWhatWasAskedForUnderAnotherName(t *testing.T) {
	const code = 15
	ids := []string{"a"}
	transactions := failureOf(&kmsg.DescribeTransactionsRequest{TransactionalIDs: ids}, nil, code).(*kmsg.DescribeTransactionsResponse).TransactionStates
	if len(transactions) != 1 || transactions[0].TransactionalID != "a" || transactions[0].ErrorCode != code {
		t.Errorf("DescribeTransactions gets %+v", transactions)
	}
	groups := failureOf(&kmsg.ShareGroupDescribeRequest{GroupIDs: ids}, nil, code).(*kmsg.ShareGroupDescribeResponse).Groups
	if len(groups) != 1 || groups[0].GroupID != "a" || groups[0].ErrorCode != code {
		t.Errorf("ShareGroupDescribe gets %+v", groups)
	}
}
