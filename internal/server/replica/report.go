package replica

import (
	"context"
	"errors"
	"slices"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/server/controller"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/storage"
)

// maxReports bounds the partitions in one call to the controller.
const maxReports = 20_000

// Controller is the part of the controller that replicas need.
type Controller interface {
	UpdateReplicas(ctx context.Context, updates controller.ReplicaUpdates) (controller.None, error)
}

// Damaged lists the partitions whose logs in a store are damaged.
func Damaged(store *storage.Store) (ids []controller.PartitionID) {
	for _, log := range store.Logs() {
		if errors.Is(log.Err(), storage.ErrDamaged) {
			ids = append(ids, idOf(log))
		}
	}
	return ids
}

// NoteDamage has the controller told that a log has gone offline. It does not block.
func (m *Manager) NoteDamage(log *storage.Log) {
	m.damagedLogs.add(log)
}

func (p *Partition) damaged() bool { return errors.Is(p.log.Err(), storage.ErrDamaged) }

// report has the controller told whatever the partition has to say by then.
func (p *Partition) report() { p.manager.toReport.push(p, &p.toReport) }

// runReporter makes one call at a time, for all the partitions that have something to say.
func (m *Manager) runReporter() {
	for failures := 0; ; {
		select {
		case <-m.running.Done():
			return
		case <-m.toReport.wake:
		case <-m.damagedLogs.wake:
			m.reportDamage()
		}
		for partitions := range slices.Chunk(slices.Collect(m.toReport.drain), maxReports) {
			err := m.send(partitions)
			if err == nil {
				failures = 0
				continue
			}
			m.opts.Logger.Debug("cannot reach the controller about replicas; will try again", "error", err)
			for _, p := range partitions {
				p.report()
			}
			failures++
			notify.Sleep(m.running, retryBackoff.Delay(failures)) // The end of the context shows above.
		}
	}
}

func (m *Manager) reportDamage() {
	m.applying <- struct{}{} // Or a partition could begin just before the damage, and be found only after it.
	defer func() { <-m.applying }()
	for log := range m.damagedLogs.drain {
		if p := m.current(idOf(log)); p != nil {
			p.report()
		}
	}
}

func (m *Manager) send(partitions []*Partition) error {
	updates := controller.ReplicaUpdates{Sender: m.self()}
	for _, p := range partitions {
		p.addReport(&updates)
	}
	if len(updates.ISRs)+len(updates.Damaged)+len(updates.Tips) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(m.running, 2*m.opts.Config.SessionTimeout)
	defer cancel()
	_, err := m.opts.Controller.UpdateReplicas(ctx, updates)
	return err
}

func (p *Partition) addReport(updates *controller.ReplicaUpdates) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.Err() != nil {
		return
	}
	damaged := p.damaged()
	if damaged && p.owesDamageReport() {
		updates.Damaged = append(updates.Damaged, p.id())
	}
	if p.leading != nil && p.leading.proposal != nil {
		updates.ISRs = append(updates.ISRs, *p.leading.proposal)
	}
	if p.owesTip() {
		tip := controller.TipReport{PartitionID: p.id(), LeaderEpoch: p.epoch, LastEpoch: -1}
		if !damaged {
			tip.LastEpoch, tip.End = p.log.Tip()
		}
		updates.Tips = append(updates.Tips, tip)
	}
}

// owesDamageReport is false if the controller has acted on the damage already, since it would start another epoch
// for each report. The caller holds mu.
func (p *Partition) owesDamageReport() bool {
	self, vacancy := p.manager.nodeID, p.state.Vacancy
	if f := p.following; f != nil && (f.cut == nil || !f.cut.reset) {
		return true // Only a new epoch makes it safe to begin again.
	}
	return holdsAllCommitted(&p.state, self) || vacancy != nil && slices.Contains(vacancy.LastKnown, self)
}

// owesTip reports whether the partition has no leader, and the controller does not know where this log ends.
// The caller holds mu.
func (p *Partition) owesTip() bool {
	vacancy := p.state.Vacancy
	return vacancy != nil && !slices.ContainsFunc(vacancy.Tips, func(tip metadata.Tip) bool { return tip.Broker == p.manager.nodeID })
}
