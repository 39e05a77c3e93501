package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"time"

	"github.com/klamm-io/klamm/client"
)

func ExampleConnection() {
	_, err := client.NewAdmin(client.AdminConfig{
		Brokers: []string{"127.0.0.1:9092"},
		Connection: client.Connection{
			ClientID:       "billing",
			MaxIdle:        client.Off,
			RequestTimeout: -time.Second,
		},
	})
	fmt.Println(err)
	// Output:
	// AdminConfig.Connection.RequestTimeout: must be positive, not -1s
}

func ExampleConnectionError() {
	viaProxy := func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("the proxy is down")
	}
	admin, err := client.NewAdmin(client.AdminConfig{
		Brokers:    []string{"kafka.example:9092"},
		Connection: client.Connection{Dial: viaProxy},
		Timeout:    200 * time.Millisecond,
	})
	if err != nil {
		log.Panic(err)
	}
	defer admin.Close()

	_, err = admin.ListTopics(context.Background())
	fmt.Println("timed out:", errors.Is(err, client.ErrTimeout))
	if e, ok := errors.AsType[*client.ConnectionError](err); ok {
		fmt.Println(e)
	}
	// Output:
	// timed out: true
	// broker at kafka.example:9092: connect: the proxy is down
}

func ExampleBrokerError() {
	brokers, stop := adminExampleBroker()
	defer stop()
	admin, err := client.NewAdmin(client.AdminConfig{Brokers: brokers})
	if err != nil {
		log.Panic(err)
	}
	defer admin.Close()

	_, err = admin.DescribeTopic(context.Background(), "missing")
	fmt.Println(errors.Is(err, client.ErrUnknownTopic))
	if e, ok := errors.AsType[*client.BrokerError](err); ok {
		fmt.Println(e.Code, e.Name)
	}
	// Output:
	// true
	// 3 UNKNOWN_TOPIC_OR_PARTITION
}
