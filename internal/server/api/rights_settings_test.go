package api_test

import (
	"crypto/x509/pkix"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/testcert"
)

var groupG = configSubject{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: "g"}

func deleteConfig(name string) configStep {
	return configStep{Name: name, Op: kmsg.IncrementalAlterConfigOpDelete}
}

func TestADeadLetterTopicNeedsTheRightToWriteIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, withACLsAnd(map[string]string{"errors.deadletterqueue.auto.create.topics.enable": "true"}))
		m.CreateTopic("dlq.mine", 1, nil)
		m.CreateTopic("dlq.theirs", 1, nil)
		c := m.Dial()
		allowOnly(t, c, "allow all group g", "allow write topic dlq.mine*", "allow create topic dlq.mine.new")
		for topic, want := range map[string]error{
			"dlq.mine": nil, "dlq.mine.new": nil, "": nil,
			"dlq.theirs": kerr.TopicAuthorizationFailed, "dlq.mine.absent": kerr.TopicAuthorizationFailed,
		} {
			wantAltered(t, c, stepsRequest(groupG, setConfig(config.DeadLetterTopicKey, topic)), want)
		}
	})
}

func TestCopyingRecordsIntoDeadLettersNeedsTheRightToReadThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, refused := nodetest.Start(t, withACLs).Dial(), kerr.TopicAuthorizationFailed
		copying, mine := setConfig(config.DeadLetterCopyKey, " True"), setConfig(config.DeadLetterTopicKey, "dlq.mine")
		wantAltered(t, c, stepsRequest(groupG, copying), refused) // No ACL guards a topic yet, but one may come.
		addACLs(t, c, "allow all topic *")
		wantAltered(t, c, stepsRequest(groupG, copying, setConfig(config.DeadLetterTopicKey, "dlq.theirs")), nil)

		addACLs(t, c, "deny read topic payroll*")
		wantAltered(t, c, stepsRequest(groupG, mine), refused)
		wantAltered(t, c, stepsRequest(groupG, setConfig("share.delivery.count.limit", "3")), nil)
		wantAltered(t, c, stepsRequest(groupG, mine, deleteConfig(config.DeadLetterCopyKey)), nil)
		wantAltered(t, c, stepsRequest(groupG, copying), refused)
	})
}

func TestStoresChangeOnlyForOneWhoMayAlterTheCluster(t *testing.T) {
	const authorities = "listener.name.ssl.ssl.truststore.location"
	ca := testcert.NewAuthority(t)
	key := testcert.File(t, "key.pem", ca.Issue(t, pkix.Name{CommonName: "node"}, "localhost").PEM(t))
	trusting := stepsRequest(brokerSettings("1"), setConfig(authorities, testcert.File(t, "ca.pem", ca.PEM())))
	synctest.Test(t, func(t *testing.T) {
		settings := map[string]string{"listeners": "PLAINTEXT://localhost:9092,SSL://localhost:9093", "ssl.keystore.location": key}
		c, refused := nodetest.Start(t, withACLsAnd(settings)).Dial(), kerr.ClusterAuthorizationFailed
		wantAltered(t, c, trusting, nil)

		allowOnly(t, c, "allow alter_configs cluster kafka-cluster")
		wantAltered(t, c, trusting, refused)
		wantAltered(t, c, stepsRequest(brokerSettings("1"), setConfig(authorities, key+".absent")), refused)
		wantAltered(t, c, stepsRequest(brokerSettings("1"), deleteConfig(authorities)), refused)
		wantAltered(t, c, stepsRequest(brokerSettings("1"), setConfig("listener.name.ssl.max.connections", "9")), nil)
		dropAll := &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1"}}}
		if r := nodetest.Ask[*kmsg.AlterConfigsResponse](c, dropAll).Resources[0]; r.ErrorCode != refused.Code {
			t.Errorf("dropping every setting gives %+v, want %v", r, refused)
		}
	})
}
