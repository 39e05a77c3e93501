package ecosystem

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/rig"
)

const workerProperties = `
bootstrap.servers=%s
listeners=http://%s
group.id=connect
exactly.once.source.support=enabled
scheduled.rebalance.max.delay.ms=0
plugin.discovery=service_load
config.storage.topic=connect-configs
offset.storage.topic=connect-offsets
status.storage.topic=connect-status
config.storage.replication.factor=-1
offset.storage.replication.factor=-1
status.storage.replication.factor=-1
key.converter=org.apache.kafka.connect.json.JsonConverter
value.converter=org.apache.kafka.connect.json.JsonConverter
key.converter.schemas.enable=false
value.converter.schemas.enable=false
`

// A transaction stays open for seconds, so that a kill can find it.
const debeziumConfig = `{
	"connector.class": "io.debezium.connector.postgresql.PostgresConnector",
	"plugin.name": "pgoutput",
	"database.hostname": %q, "database.port": %q, "database.user": "postgres", "database.dbname": "postgres",
	"topic.prefix": "bank",
	"topic.creation.default.partitions": 3, "topic.creation.default.replication.factor": -1,
	"topic.creation.default.cleanup.policy": "compact",
	"exactly.once.support": "required",
	"transaction.boundary": "interval", "transaction.boundary.interval.ms": 5000
}`

const accountsTopic = "bank.public.accounts"

func TestConnectRunsDebeziumExactlyOnceWhileAWorkerIsKilled(t *testing.T) {
	skipUnlessSlow(t)
	b, _ := startBroker(t, rig.Start)
	db := &accounts{postgres: startPostgres(t), t: t, history: map[int][]string{}}
	must(t, db.run(t.Context(), "CREATE TABLE accounts (id int PRIMARY KEY, balance int)"))
	db.insert("r") // As a snapshot reports a row.

	c := &connectCluster{brokers: b, classpath: install(t, "connect"), workers: map[string]*program{}}
	c.startWorker()
	c.startWorker()
	eventually(t, func(ctx context.Context) error {
		_, err := call[any](ctx, http.MethodPut, c.connectorURL("config"), fmt.Sprintf(debeziumConfig, db.host, db.port))
		return err
	})
	owner := c.awaitTaskOwner()
	b.awaitCommitted(accountsTopic, db.events)
	db.change()
	b.awaitCommitted(accountsTopic, db.events)

	for {
		db.change()
		b.awaitOpenTransaction(accountsTopic)
		c.workers[owner].kill()
		delete(c.workers, owner)
		db.change()
		owner = c.awaitTaskOwner()
		if b.countAborted(accountsTopic) > 0 {
			break
		}
		c.startWorker() // The kill came just after a commit.
	}
	db.change()
	must(t, same("the changes of each row", histories(t, b.awaitCommitted(accountsTopic, db.events)), db.history))
	t.Logf("%d changes, and %d aborted", db.events, b.countAborted(accountsTopic))
}

type connectCluster struct {
	*brokers
	classpath string
	workers   map[string]*program // By their REST addresses, which are their ids.
}

func (c *connectCluster) startWorker() {
	c.t.Helper()
	addr := freeAddr(c.t)
	properties := writeConfig(c.t, "worker.properties", workerProperties, c.bootstrap(), addr)
	c.workers[addr] = startProgram(c.t, "connect", java(c.t, c.classpath, "org.apache.kafka.connect.cli.ConnectDistributed", properties)...)
	eventually(c.t, func(ctx context.Context) error {
		_, err := call[any](ctx, http.MethodGet, "http://"+addr+"/health", "")
		return err
	})
}

// connectorURL returns the URL of a resource of the connector, on any worker.
func (c *connectCluster) connectorURL(resource string) (url string) {
	for addr := range c.workers {
		url = "http://" + addr + "/connectors/bank/" + resource
	}
	return url
}

// awaitTaskOwner returns the live worker that runs the connector's one task.
func (c *connectCluster) awaitTaskOwner() (worker string) {
	c.t.Helper()
	type status struct {
		State, Trace string
		Worker       string `json:"worker_id"`
	}
	eventually(c.t, func(ctx context.Context) error {
		task, err := call[status](ctx, http.MethodGet, c.connectorURL("tasks/0/status"), "")
		if task.State == "FAILED" {
			c.t.Fatalf("the task has failed: %s", task.Trace)
		}
		if worker = task.Worker; err == nil && (task.State != "RUNNING" || c.workers[worker] == nil) {
			return fmt.Errorf("the task is %s on %s", task.State, worker)
		}
		return err
	})
	return worker
}

// accounts is a table, with the events that Debezium should report for each row.
type accounts struct {
	*postgres
	t       *testing.T
	history map[int][]string
	events  int
}

const rowsAtATime = 300

func (a *accounts) expect(id int, events ...string) {
	a.history[id] = append(a.history[id], events...)
	a.events += len(events)
}

// insert adds rows, and returns the first id.
func (a *accounts) insert(op string) (first int) {
	first = len(a.history)
	must(a.t, a.run(a.t.Context(), fmt.Sprintf("INSERT INTO accounts SELECT id, id FROM generate_series(%d, %d) id", first, first+rowsAtATime-1)))
	for id := first; id < first+rowsAtATime; id++ {
		a.expect(id, fmt.Sprint(op, " ", id))
	}
	return first
}

// change inserts rows, updates those of the insert before, and deletes every third of those.
func (a *accounts) change() {
	to := a.insert("c")
	from := to - rowsAtATime
	must(a.t, a.run(a.t.Context(), fmt.Sprintf(`UPDATE accounts SET balance = balance + 1 WHERE id >= %[1]d AND id < %[2]d;
		DELETE FROM accounts WHERE id >= %[1]d AND id < %[2]d AND id %% 3 = 0`, from, to)))
	for id := from; id < to; id++ {
		a.expect(id, fmt.Sprint("u ", id+1))
		if id%3 == 0 {
			a.expect(id, "d", "tombstone")
		}
	}
}

// histories returns each row's events: the operation, and the balance after it.
func histories(t *testing.T, records []*kgo.Record) map[int][]string {
	t.Helper()
	rows := map[int][]string{}
	for _, r := range records {
		var key struct{ ID int }
		must(t, json.Unmarshal(r.Key, &key))
		event := struct {
			Op    string
			After *struct{ Balance int }
		}{Op: "tombstone"}
		if r.Value != nil {
			must(t, json.Unmarshal(r.Value, &event))
		}
		if event.After != nil {
			event.Op += fmt.Sprint(" ", event.After.Balance)
		}
		rows[key.ID] = append(rows[key.ID], event.Op)
	}
	return rows
}
