package api

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

var updatePage = flag.Bool("update", false, "rewrite the tables of docs/compatibility.md")

const (
	compatibilityPage = "../../../docs/compatibility.md"
	generatedMarker   = "<!-- The rest is generated: go test ./internal/server/api -run CompatibilityPage -update -->"
)

// notServed has the APIs that a broker of Kafka's offers to clients and that the table lacks.
var notServed = []struct {
	keys    []kmsg.Key
	because string
}{
	{[]kmsg.Key{kmsg.AlterReplicaLogDirs}, "A node has one data folder"},
	{
		[]kmsg.Key{kmsg.CreateDelegationToken, kmsg.RenewDelegationToken, kmsg.ExpireDelegationToken, kmsg.DescribeDelegationToken},
		"There are no delegation tokens",
	},
	{[]kmsg.Key{kmsg.GetTelemetrySubscriptions, kmsg.PushTelemetry}, "Brokers do not collect their clients' metrics (KIP-714)"},
	{
		[]kmsg.Key{
			kmsg.InitializeShareGroupState, kmsg.ReadShareGroupState, kmsg.WriteShareGroupState,
			kmsg.DeleteShareGroupState, kmsg.ReadShareGroupStateSummary,
		},
		"Only brokers call these, and klamm's use their own links",
	},
	{
		[]kmsg.Key{kmsg.StreamsGroupHeartbeat, kmsg.StreamsGroupDescribe, kmsg.StreamsGroupTopologyDescriptionUpdate},
		"There are no Streams groups (KIP-1071)",
	},
	{[]kmsg.Key{kmsg.UnregisterController}, "UnregisterBroker removes a node of any role"},
}

// kafkaSpelling turns kmsg's names into those of Kafka's protocol guide.
var kafkaSpelling = strings.NewReplacer("SASL", "Sasl", "SCRAM", "Scram", "ACL", "Acl", "ID", "Id", "PartitionAssignments", "PartitionReassignments")

func kafkaName(key kmsg.Key) string { return kafkaSpelling.Replace(key.Name()) }

func TestTheCompatibilityPageMatchesTheTable(t *testing.T) {
	data, err := os.ReadFile(compatibilityPage)
	if err != nil {
		t.Fatal(err)
	}
	page := strings.ReplaceAll(string(data), "\r\n", "\n")
	prose, _, _ := strings.Cut(page, generatedMarker)
	want := prose + generatedMarker + "\n" + notServedTable() + servedTable()
	if *updatePage {
		if err := os.WriteFile(compatibilityPage, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if page != want {
		t.Error("docs/compatibility.md is stale; run: go test ./internal/server/api -run CompatibilityPage -update")
	}
}

func TestEachOfKafkasAPIsIsServedAtItsNewestVersionOrExplained(t *testing.T) {
	explained := map[kmsg.Key]bool{}
	for _, family := range notServed {
		for _, key := range family.keys {
			explained[key] = true
		}
	}
	served := indexByKey(table())
	kversion.V4_4_0().EachMaxKeyVersion(func(number, newest int16) {
		key := kmsg.Key(number)
		if a := served.find(key); (a != nil) == explained[key] {
			t.Errorf("%s must be in just one of the table and notServed", key.Name())
		} else if a != nil && a.maxVersion < newest {
			t.Errorf("%s is served up to version %d, and by Kafka up to %d", key.Name(), a.maxVersion, newest)
		}
	})
}

func notServedTable() string {
	var b strings.Builder
	b.WriteString("\n### Not served\n\n| APIs | Because |\n|---|---|\n")
	for _, family := range notServed {
		var names []string
		for _, key := range family.keys {
			names = append(names, kafkaName(key))
		}
		fmt.Fprintf(&b, "| %s | %s |\n", strings.Join(names, ", "), family.because)
	}
	return b.String()
}

func servedTable() string {
	var b strings.Builder
	b.WriteString("\n### Served\n\n| Key | API | Versions | On controller listeners |\n|---|---|---|---|\n")
	for _, a := range indexByKey(table()) {
		if a == nil || a.key > kmsg.MaxKey {
			continue
		}
		versions, controllers := fmt.Sprint(a.minVersion), ""
		if a.maxVersion > a.minVersion {
			versions += fmt.Sprint("-", a.maxVersion)
		}
		if from := a.advertised().MinVersion; from != a.minVersion {
			versions += fmt.Sprint(", listed from ", from)
		}
		if a.servedOn(controllerListener) {
			controllers = "Yes"
		}
		fmt.Fprintf(&b, "| %d | %s | %s | %s |\n", a.key, kafkaName(a.key), versions, controllers)
	}
	return b.String()
}
