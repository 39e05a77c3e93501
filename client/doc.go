// Package client is a Kafka client for Go. It works with klamm, and with Apache Kafka from 2.8 to 4.4.
//
// A [Producer] writes records, a [Consumer] reads them, alone or as a member of a group, and an
// [Admin] manages topics, groups, settings and rights. They deal in bytes. A [Topic] adds the types of its
// keys and values, so that one producer or consumer serves many topics:
//
//	var orders = client.NewTopic("orders", client.String, client.JSON[Order]())
//
//	p, err := client.NewProducer(client.ProducerConfig{Brokers: []string{"localhost:9092"}})
//	...
//	meta, err := orders.Send(ctx, p, order.ID, order).Wait(ctx)
//
//	for msg, err := range orders.Records(ctx, consumer) {
//		...
//	}
//
// A [TransactionalProducer] writes records that consumers get all together or not at all, and a
// [Transformer] turns the records of some topics into those of others exactly once. A [ShareConsumer]
// reads a topic as a queue.
//
// # Settings
//
// Each constructor takes a struct in which a zero field means the default, and [Off] asks for none.
// A bad setting fails the constructor with an error that names the field. Constructors do not wait
// for a broker: connections are opened when they are needed, and again after any failure.
// [Connection] holds the settings that all the clients share, TLS and [SASL] among them.
//
// # Errors
//
// A failure that may pass, such as a lost connection or a change of leader, is retried within the
// call's time limit. An error that comes of a time limit matches [ErrTimeout], and wraps the last
// such failure. A broker's refusal is a [*BrokerError], and a failure to reach a broker is a
// [*ConnectionError]. Test for them with [errors.Is] and [errors.AsType].
package client
