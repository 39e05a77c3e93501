package broker_test

import (
	"bytes"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/broker"
	"github.com/klamm-io/klamm/client"
)

func TestNoPasswordReachesTheDataFolderOrTheLog(t *testing.T) {
	const secret = "hunter2"
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	var log bytes.Buffer
	dir := t.TempDir()
	b, err := broker.Start(t.Context(), broker.Config{
		DataDir: dir, Logger: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug})),
		Settings: map[string]string{
			"listeners": "SASL_PLAINTEXT://127.0.0.1:0", "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
			"sasl.scram.initial.users": "first-user=" + secret,
		},
	})
	check(err)
	defer b.Close()
	addUserAs := func(login client.SASL) error {
		admin, err := client.NewAdmin(client.AdminConfig{
			Brokers: []string{b.Addr()}, Connection: client.Connection{SASL: login}, Logger: slog.New(slog.DiscardHandler),
		})
		check(err)
		defer admin.Close()
		return admin.SetUser(t.Context(), "later-user", secret)
	}
	check(addUserAs(client.SCRAMSHA512("first-user", secret)))
	check(addUserAs(client.Plain("later-user", secret)))
	if err := addUserAs(client.Plain("later-user", secret+" mistyped")); !errors.Is(err, client.ErrAuthentication) {
		t.Errorf("a wrong password gave %v", err)
	}
	check(b.Close())

	var stored strings.Builder
	folder := os.DirFS(dir)
	check(fs.WalkDir(folder, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(folder, path)
		stored.Write(data)
		return err
	}))
	for place, text := range map[string]string{"the data folder": stored.String(), "the log": log.String()} {
		if name, password := strings.Contains(text, "later-user"), strings.Contains(text, secret); !name || password {
			t.Errorf("%s has the user's name: %t, and a password: %t; want only the name", place, name, password)
		}
	}
}
