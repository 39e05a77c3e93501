package clients

import (
	"context"
	"errors"

	"github.com/IBM/sarama"
	"github.com/xdg-go/scram"
)

func (saramaClient) Visit(ctx context.Context, visits []Visit) ([]string, error) {
	return visitAll(ctx, visits, saramaVisit)
}

func saramaVisit(ctx context.Context, v Visit) error {
	config, err := saramaLogin(v)
	if err != nil {
		return err
	}
	config.Producer.Return.Successes = true
	const retries = 30 // On a busy machine, requests miss short sessions.
	config.Producer.Retry.Max, config.Metadata.Retry.Max, config.Consumer.Offsets.Retry.Max = retries, retries, retries
	member := *config // The consumer changes its own.
	producer, err := sarama.NewSyncProducer([]string{v.Addr}, config)
	if err != nil {
		return err
	}
	defer producer.Close()

	reading, stop := context.WithCancel(ctx)
	defer stop()
	consumed := make(chan error, 1)
	go func() {
		consumed <- saramaClient{v.Addr}.consume(reading, &member, v.Topic, v.Topic, func(r Record) {
			if r.Offset == int64(v.Count-1) {
				stop()
			}
		})
	}()
	err = v.repeat(func() error {
		_, _, err := producer.SendMessage(&sarama.ProducerMessage{Topic: v.Topic, Value: sarama.StringEncoder(v.User)})
		return err
	})
	if err != nil {
		stop()
	}
	return errors.Join(err, <-consumed)
}

func saramaLogin(v Visit) (*sarama.Config, error) {
	tlsConfig, err := v.tlsConfig()
	config := sarama.NewConfig()
	config.Net.TLS.Enable, config.Net.TLS.Config = tlsConfig != nil, tlsConfig
	login := &config.Net.SASL
	login.Enable, login.Mechanism = v.Mechanism != "", sarama.SASLMechanism(v.Mechanism)
	login.User, login.Password, login.TokenProvider = v.User, v.Password, saramaToken(v.Token)
	login.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient {
		return &saramaSCRAM{hash: map[string]scram.HashGeneratorFcn{SCRAM256: scram.SHA256, SCRAM512: scram.SHA512}[v.Mechanism]}
	}
	return config, err
}

type saramaToken string

func (t saramaToken) Token() (*sarama.AccessToken, error) {
	return &sarama.AccessToken{Token: string(t)}, nil
}

// saramaSCRAM is there because sarama leaves SCRAM's messages to the application.
type saramaSCRAM struct {
	*scram.ClientConversation
	hash scram.HashGeneratorFcn
}

func (s *saramaSCRAM) Begin(user, password, authzID string) error {
	client, err := s.hash.NewClient(user, password, authzID)
	if err == nil {
		s.ClientConversation = client.NewConversation()
	}
	return err
}
