package controller

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/metadata"
)

func TestQuotasAreBounded(t *testing.T) {
	user := func(name string) metadata.QuotaEntity {
		return metadata.QuotaEntity{metadata.QuotaUser: {Present: true, Name: name}}
	}
	c := newCluster(t, 1)
	var records []metadata.Record
	for i := range maxQuotaEntities - 1 {
		records = append(records, &metadata.QuotaRecord{Entity: user(fmt.Sprint(i)), Values: metadata.QuotaValues{1}})
	}
	c.apply(records...)
	alter := func(changes ...QuotaChange) (errs []error) {
		c.run(func(d *draft) { errs = d.alterQuotas(AlterQuotasRequest{Changes: changes}).Errs })
		return errs
	}
	ops := []QuotaOp{{Key: "producer_byte_rate", ValueBits: math.Float64bits(2)}}
	wantErrors(t, alter(
		QuotaChange{user(strings.Repeat("u", maxQuotaNameBytes+1)), ops},
		QuotaChange{user("last"), ops},
		QuotaChange{user("one too many"), ops},
		QuotaChange{user("1"), ops},
		QuotaChange{user("2"), []QuotaOp{{Key: "producer_byte_rate", Remove: true}}},
	), kerr.InvalidRequest, nil, kerr.PolicyViolation, nil, nil)
	wantErrors(t, alter(QuotaChange{user("there is room again"), ops}), nil)
}
