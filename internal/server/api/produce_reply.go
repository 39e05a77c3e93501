package api

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/wire"
)

// maxExplanations bounds the messages in one reply, on partitions and on records. Codes are always given.
const maxExplanations = 1000

// Ready waits for one partition at a time, from the last to the first. Logs are synced in about the order of their
// appends, so a request to many partitions mostly leaves one waiter and is woken once.
func (p *produce) Ready(wake chan<- struct{}) bool {
	for p.unready > 0 && p.acks[p.unready-1].Ready(wake) {
		p.unready--
	}
	return p.unready == 0
}

// Finish writes the reply, in which a batch that is not safe by now has an error.
func (p *produce) Finish(out *wire.Buffer) {
	for i := range p.acks {
		if err := p.acks[i].Finish(); err != nil {
			p.refuse(&p.outcomes[i], knownTo(p.header, codeFor(err)), err)
		}
	}
	if p.firstRefusal != nil {
		p.nameLeaders()
		countErrors(p.stats, &p.reply)
	}
	out.AppendProduce(p.header, &p.reply)
	p.release()
}

// finishUnanswered takes the place of Finish if acks is 0. Its error closes the connection, which is the only way to
// make such a client refresh its metadata.
func (p *produce) finishUnanswered() error {
	defer p.release()
	if p.firstRefusal == nil {
		return nil
	}
	countErrors(p.stats, &p.reply)
	return fmt.Errorf("a Produce with acks=0 failed: %w", p.firstRefusal)
}

func (p *produce) release() {
	p.reply.Topics, p.outcomes, p.acks = emptied(p.reply.Topics), emptied(p.outcomes), emptied(p.acks)
	p.explanations, p.firstRefusal, p.reply.Endpoints = 0, nil, nil
	p.server.produces.Put(p)
}

// refuse makes a partition's outcome an error.
func (p *produce) refuse(outcome *wire.ProduceReplyPartition, code int16, err error) {
	p.firstRefusal = cmp.Or(p.firstRefusal, err)
	*outcome = wire.ProduceReplyPartition{
		Partition: outcome.Partition, ErrorCode: code, BaseOffset: -1, LogAppendTime: -1, LogStartOffset: -1,
	}
	if p.explanations == maxExplanations {
		return
	}
	if message := messageFor(err); message != nil {
		outcome.ErrorMessage = *message
		p.explanations++
	}
	if faulty, ok := errors.AsType[*record.FaultsError](err); ok {
		for _, fault := range faulty.Faults[:min(len(faulty.Faults), maxExplanations-p.explanations)] {
			outcome.RecordErrors = append(outcome.RecordErrors, wire.RecordError(fault))
		}
		p.explanations += len(outcome.RecordErrors)
	}
}
