package metadata

import "cmp"

// Broker is the latest registration of a node that keeps partitions.
type Broker struct {
	ID int32
	// Epoch is the index of the registration, so each start of a node has a higher one than the last.
	Epoch uint64
	// Directory is the UUID of the node's data folder, and Incarnation that of this run of the node.
	Directory, Incarnation [16]byte
	Rack                   string
	Endpoints              []Endpoint
	// ReplicationAddress is the HOST:PORT at which followers reach the broker.
	ReplicationAddress string
	// Defaults holds those of the broker's own settings on which the controller's decisions depend.
	Defaults map[string]string
	// A Fenced broker is dead or out of contact. A Stopping one has handed over its work, and stays so until it
	// registers again. Neither may join an in-sync set or be elected.
	Fenced, Stopping bool
}

// Endpoint is the address at which clients of one listener find a broker.
type Endpoint struct {
	Listener string
	// Host is empty if the broker advertises whichever address a client reached it at. Other brokers then give
	// the host of its ReplicationAddress.
	Host string
	Port int32
}

// Active reports whether the broker, which may be nil, can take on work.
func (b *Broker) Active() bool { return b != nil && !b.Fenced && !b.Stopping }

// BrokerRecord takes the place of any earlier one with the broker's id.
// An Epoch of zero stands for the index of the record's own entry.
type BrokerRecord struct{ Broker }

func (*BrokerRecord) kind() kind { return brokerV0 }

func (r *BrokerRecord) code(c *codec) {
	c.int32(&r.ID)
	c.uint64(&r.Epoch)
	c.uuid(&r.Directory)
	c.uuid(&r.Incarnation)
	c.string(&r.Rack)
	codeList(c, &r.Endpoints, func(c *codec, e *Endpoint) {
		c.string(&e.Listener)
		c.string(&e.Host)
		c.int32(&e.Port)
	})
	c.string(&r.ReplicationAddress)
	c.configs(&r.Defaults)
	c.bool(&r.Fenced)
	c.bool(&r.Stopping)
}

func (r *BrokerRecord) apply(d *draft) error {
	broker := r.Broker
	broker.Epoch = cmp.Or(broker.Epoch, d.Index)
	d.brokers.set(brokerKey(broker.ID), &broker)
	d.brokersTouched = true
	return nil
}

// RemoveBrokerRecord forgets a broker's registration. Partitions may still list it as a replica.
type RemoveBrokerRecord struct{ ID int32 }

func (*RemoveBrokerRecord) kind() kind { return removeBrokerV0 }

func (r *RemoveBrokerRecord) code(c *codec) { c.int32(&r.ID) }

func (r *RemoveBrokerRecord) apply(d *draft) error {
	d.brokers.delete(brokerKey(r.ID))
	d.brokersTouched = true
	return nil
}
