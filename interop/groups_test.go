package interop

import (
	"errors"
	"testing"

	"github.com/klamm-io/klamm/interop/clients"
)

func TestGroupRebalancesCommitsAndResumes(t *testing.T) {
	b := startBroker(t)
	b.eachClient(t, func(t *testing.T, kind clients.Kind, client clients.Client) {
		tp := b.createTopic(t, kind.Name, 4)
		// Records keep coming while the group changes, so that a gap would show.
		writeUntilSettled := func(members int) {
			eventually(t, func() error {
				b.write(t, tp, 1)
				return b.settled(t, tp, members)
			})
		}

		first := join(t, client, tp)
		awaitRecords(t, b.write(t, tp, 20), first)

		second := join(t, client, tp)
		writeUntilSettled(2)
		b.write(t, tp, 5)
		awaitRecords(t, tp.records(), first, second)
		if len(second.records()) == 0 {
			t.Fatal("the second member received nothing")
		}

		first.leave()
		writeUntilSettled(1)
		awaitRecords(t, b.write(t, tp, 5), second)
		awaitRecords(t, tp.records(), first, second)

		second.leave()
		must(t, errors.Join(b.committed(t, tp), b.empty(t, tp)))

		fresh := b.write(t, tp, 5)
		third := join(t, client, tp)
		awaitRecords(t, fresh, third)
		third.leave()
		must(t, equal("records received after resuming", len(third.records()), len(fresh)))
	})
}

func TestConsumersCarryOnAfterTheBrokerIsKilled(t *testing.T) {
	b := startBroker(t)
	members := map[*topic]*member{}
	for _, kind := range clients.All() {
		client, err := kind.New(t.Context(), b.Addr)
		must(t, err)
		tp := b.createTopic(t, kind.Name, 2)
		b.write(t, tp, 10)
		members[tp] = join(t, client, tp)
	}
	awaitAll := func() {
		for tp, m := range members {
			awaitRecords(t, tp.records(), m)
			eventually(t, func() error { return b.committed(t, tp) })
		}
	}
	awaitAll()

	b.Kill()
	must(t, b.Restart(t.Context()))
	b.connect(t)
	for tp := range members {
		must(t, b.committed(t, tp))
		b.write(t, tp, 10)
	}
	awaitAll()
}
