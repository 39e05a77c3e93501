package node_test

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/klamm-io/klamm/internal/server/nodetest"
)

func TestALoneNodeDoesNotCallItsCleanStopUnclean(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		m := nodetest.New(t, nil)
		m.Options.Logger = slog.New(slog.NewTextHandler(&log, nil))
		for range 2 {
			m.MustBoot()
			wantError(t, m.Stop(), "<nil>")
		}
		if text := log.String(); strings.Contains(text, "unclean") || !strings.Contains(text, "it started again") {
			t.Errorf("it has logged:\n%s", text)
		}
	})
}
