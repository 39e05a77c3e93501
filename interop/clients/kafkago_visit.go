package clients

import (
	"context"
	"errors"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"
)

func (kafkaGo) Visit(ctx context.Context, visits []Visit) ([]string, error) {
	return visitAll(ctx, visits, kafkaGoVisit)
}

func kafkaGoVisit(ctx context.Context, v Visit) error {
	config, tlsErr := v.tlsConfig()
	mechanism, err := kafkaGoMechanism(v)
	if err := errors.Join(tlsErr, err); err != nil {
		return err
	}
	transport := &kafka.Transport{TLS: config, SASL: mechanism}
	defer transport.CloseIdleConnections()
	writer := &kafka.Writer{Addr: kafka.TCP(v.Addr), Topic: v.Topic, RequiredAcks: kafka.RequireAll, BatchSize: 1, Transport: transport}
	defer writer.Close()
	if err := v.repeat(func() error { return writer.WriteMessages(ctx, kafka.Message{Value: []byte(v.User)}) }); err != nil {
		return err
	}

	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers: []string{v.Addr}, Topic: v.Topic, GroupID: v.Topic, Dialer: &kafka.Dialer{TLS: config, SASLMechanism: mechanism},
		MaxWait: time.Second, // Close waits for the last fetch.
	})
	defer reader.Close()
	return v.repeat(func() error {
		_, err := reader.ReadMessage(ctx) // It commits too.
		return err
	})
}

func kafkaGoMechanism(v Visit) (sasl.Mechanism, error) {
	switch v.Mechanism {
	case "":
		return nil, nil
	case Plain:
		return plain.Mechanism{Username: v.User, Password: v.Password}, nil
	default:
		return scram.Mechanism(map[string]scram.Algorithm{SCRAM256: scram.SHA256, SCRAM512: scram.SHA512}[v.Mechanism], v.User, v.Password)
	}
}
