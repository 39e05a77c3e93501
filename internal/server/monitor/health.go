package monitor

import (
	"fmt"
	"net/http"

	"github.com/klamm-io/klamm/internal/server/node"
)

const (
	metricsPath = "/metrics"
	livePath    = "/healthz"
	readyPath   = "/readyz"
)

// Handler serves a node's metrics, liveness and readiness.
func Handler(n *node.Node) *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET "+metricsPath, Metrics(n))
	mux.HandleFunc("GET "+livePath, func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-n.Done():
			answer(http.StatusServiceUnavailable, "the node has stopped")(w, r)
		default:
			answer(http.StatusOK, "alive")(w, r)
		}
	})
	mux.HandleFunc("GET "+readyPath, func(w http.ResponseWriter, r *http.Request) {
		if err := n.Ready(); err != nil {
			answer(http.StatusServiceUnavailable, err.Error())(w, r)
		} else if damaged := n.DamagedLogs(); damaged > 0 {
			answer(http.StatusOK, fmt.Sprintf("ready, but %d of the broker's replicas are damaged; klamm health says what to do", damaged))(w, r)
		} else {
			answer(http.StatusOK, "ready")(w, r)
		}
	})
	return mux
}

func starting() *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET "+livePath, answer(http.StatusOK, "alive"))
	mux.Handle("/", answer(http.StatusServiceUnavailable, "the node is starting: it is recovering its logs, or waiting for the other nodes"))
	return mux
}

// answer replies with a line of text.
func answer(status int, text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		http.Error(w, text, status)
	}
}
