package docs_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klamm-io/klamm/client"
)

// withLogins runs an example against a broker that has ACLs, and wants a login. Its super user is "admin".
func withLogins(example func(ctx context.Context, brokers []string, password string) error) {
	withBroker(map[string]string{
		"listener.security.protocol.map": "PLAINTEXT:SASL_PLAINTEXT", "sasl.scram.initial.users": "admin=secret",
		"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users": "User:admin",
	}, func(ctx context.Context, brokers []string) error { return example(ctx, brokers, "secret") })
}

func Example_usersAndRights() {
	withLogins(func(ctx context.Context, brokers []string, password string) error {
		const billingPassword = "another secret"
		admin, err := client.NewAdmin(client.AdminConfig{
			Brokers:    brokers,
			Connection: client.Connection{SASL: client.SCRAMSHA512("admin", password)},
		})
		if err != nil {
			return err
		}
		defer admin.Close()

		if err := admin.SetUser(ctx, "billing", billingPassword); err != nil {
			return err
		}
		rights := slices.Concat(
			client.Allow("User:billing", client.TopicResource("orders.").Prefixed(), client.OpRead),
			client.Allow("User:billing", client.GroupResource("billing"), client.OpRead),
		)
		if err := admin.CreateACLs(ctx, rights...); err != nil {
			return err
		}
		err = admin.AlterQuotas(ctx, client.QuotaEntity{User: "billing"}, client.SetQuota(client.QuotaFetchRate, 10<<20))
		must(err)
		acls, err := admin.ListACLs(ctx, client.ACLFilter{Principal: "User:billing"})
		for _, acl := range acls {
			fmt.Println(acl)
		}
		return err
	})
	// Output:
	// Allow User:billing Read on Group billing from *
	// Allow User:billing Read on Topic prefix orders. from *
}

func Example_rotatingPassword() {
	withLogins(func(ctx context.Context, brokers []string, password string) error {
		dir, err := os.MkdirTemp("", "klamm")
		must(err)
		defer os.RemoveAll(dir)
		passwordFile := filepath.Join(dir, "password")
		must(os.WriteFile(passwordFile, []byte(password+"\n"), 0o600))

		login := client.RotatingSASL(func(context.Context) (client.SASL, error) {
			password, err := os.ReadFile(passwordFile)
			return client.SCRAMSHA512("admin", strings.TrimSpace(string(password))), err
		})
		admin, err := client.NewAdmin(client.AdminConfig{Brokers: brokers, Connection: client.Connection{SASL: login}})
		must(err)
		defer admin.Close()
		topics, err := admin.ListTopics(ctx)
		fmt.Println(len(topics), "topics")
		return err
	})
	// Output: 0 topics
}
