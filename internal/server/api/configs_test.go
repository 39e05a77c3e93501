package api_test

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/nodetest"
)

type (
	configSubject = kmsg.DescribeConfigsRequestResource
	configStep    = kmsg.IncrementalAlterConfigsRequestResourceConfig
)

func topicSettings(name string, keys ...string) configSubject {
	return configSubject{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name, ConfigNames: keys}
}

func brokerSettings(id string, keys ...string) configSubject {
	return configSubject{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: id, ConfigNames: keys}
}

func setConfig(name, value string) configStep { return configStep{Name: name, Value: &value} }

func describeSettings(c *nodetest.Conn, subjects ...configSubject) []kmsg.DescribeConfigsResponseResource {
	return nodetest.Ask[*kmsg.DescribeConfigsResponse](c, &kmsg.DescribeConfigsRequest{Version: 2, Resources: subjects}).Resources
}

// wantSettings compares a description to "name=value/source ...".
func wantSettings(t *testing.T, c *nodetest.Conn, subject configSubject, want string) {
	t.Helper()
	described := describeSettings(c, subject)[0]
	var got []string
	for _, e := range described.Configs {
		got = append(got, fmt.Sprintf("%s=%s/%d", e.Name, *e.Value, e.Source))
	}
	if described.ErrorCode != 0 || strings.Join(got, " ") != want {
		t.Errorf("%q has %v and code %d, want %s", subject.ResourceName, got, described.ErrorCode, want)
	}
}

func stepsRequest(subject configSubject, steps ...configStep) *kmsg.IncrementalAlterConfigsRequest {
	return &kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{
		{ResourceType: subject.ResourceType, ResourceName: subject.ResourceName, Configs: steps},
	}}
}

func wantAltered(t *testing.T, c *nodetest.Conn, req *kmsg.IncrementalAlterConfigsRequest, want error) {
	t.Helper()
	r := nodetest.Ask[*kmsg.IncrementalAlterConfigsResponse](c, req).Resources[0]
	if got := kerr.ErrorForCode(r.ErrorCode); !errors.Is(got, want) {
		t.Errorf("altering %q gives %v, want %v", r.ResourceName, got, want)
	}
}

func TestConfigSourcesAndSynonyms(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, nil)
		m.CreateTopic("x", 1, map[string]string{"cleanup.policy": "delete"})
		m.CreateTopic("y", 1, nil)
		c := m.Dial()
		x, y := topicSettings("x", "cleanup.policy"), topicSettings("y", "cleanup.policy")
		wantSettings(t, c, x, "cleanup.policy=delete/1")
		wantSettings(t, c, y, "cleanup.policy=delete/5")

		for include, want := range map[bool]string{true: "x:cleanup.policy/1 x:log.cleanup.policy/5 y:log.cleanup.policy/5", false: ""} {
			req := &kmsg.DescribeConfigsRequest{Version: 2, Resources: []configSubject{x, y}, IncludeSynonyms: include}
			var got []string
			for _, r := range nodetest.Ask[*kmsg.DescribeConfigsResponse](c, req).Resources {
				for _, s := range r.Configs[0].ConfigSynonyms {
					got = append(got, fmt.Sprintf("%s:%s/%d", r.ResourceName, s.Name, s.Source))
				}
			}
			if strings.Join(got, " ") != want {
				t.Errorf("synonyms are %v, want %q", got, want)
			}
		}

		wantAltered(t, c, stepsRequest(y, setConfig("cleanup.policy", "delete")), nil)
		wantSettings(t, c, y, "cleanup.policy=delete/1")
	})
}

func TestOldAlterConfigsReplacesEverySettingAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, nil)
		m.CreateTopic("x", 1, map[string]string{"cleanup.policy": "compact", "flush.ms": "100"})
		client, c := m.Client(), m.Dial()
		for i := range byte(5) {
			if err := client.ProduceSync(t.Context(), &kgo.Record{Topic: "x", Key: []byte{i}}).FirstErr(); err != nil {
				t.Fatal(err)
			}
		}
		nodetest.Ask[*kmsg.AlterConfigsResponse](c, &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "x",
			Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: "cleanup.policy", Value: new("delete")}},
		}}})
		wantSettings(t, c, topicSettings("x", "cleanup.policy", "flush.ms"), "cleanup.policy=delete/1 flush.ms=9223372036854775807/5")

		trimmed, err := kadm.NewClient(client).DeleteRecords(t.Context(), kadm.OffsetsList{{Topic: "x", At: 2}}.Offsets())
		if got := trimmed["x"][0]; err != nil || got.Err != nil || got.LowWatermark != 2 {
			t.Errorf("DeleteRecords gives %+v, %v; want low watermark 2", got, err)
		}

		x := topicSettings("x", "delete.retention.ms")
		wantAltered(t, c, stepsRequest(x, setConfig("delete.retention.ms", "1")), nil)
		wantAltered(t, c, stepsRequest(x, setConfig("delete.retention.ms", "2"), setConfig("no.such.key", "1")), kerr.InvalidConfig)
		dryRun := stepsRequest(x, setConfig("delete.retention.ms", "3"))
		dryRun.ValidateOnly = true
		wantAltered(t, c, dryRun, nil)
		wantSettings(t, c, x, "delete.retention.ms=1/1")
	})
}

func TestBrokerDescribesItsSettings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, map[string]string{"num.partitions": "3", "ssl.key.password": "secret"})
		m.CreateTopic("x", 1, map[string]string{"cleanup.policy": "compact"})
		c := m.Dial()
		wantSettings(t, c, topicSettings("x", "cleanup.policy"), "cleanup.policy=compact/1")

		req := &kmsg.DescribeConfigsRequest{Version: 4, Resources: []configSubject{brokerSettings("1")}, IncludeDocumentation: true}
		got := map[string]string{}
		for _, e := range nodetest.Ask[*kmsg.DescribeConfigsResponse](c, req).Resources[0].Configs {
			if e.Documentation == nil || *e.Documentation == "" {
				t.Errorf("%s has no documentation", e.Name)
			}
			got[e.Name] = fmt.Sprintf("%s/%d %s read-only=%v sensitive=%v", *cmp.Or(e.Value, new("null")), e.Source, e.ConfigType, e.ReadOnly, e.IsSensitive)
		}
		for name, want := range map[string]string{
			"num.partitions":             "3/4 INT read-only=true sensitive=false",
			"default.replication.factor": "1/5 INT read-only=true sensitive=false",
			"auto.create.topics.enable":  "true/5 BOOLEAN read-only=true sensitive=false",
			"log.retention.ms":           "604800000/5 LONG read-only=false sensitive=false",
			"ssl.key.password":           "null/4 PASSWORD read-only=true sensitive=true",
		} {
			if got[name] != want {
				t.Errorf("%s is %q, want %q", name, got[name], want)
			}
		}
	})
}

func TestDefaultsChangedAtRunTimeReachTopicsAndSurviveACrash(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, nil)
		m.CreateTopic("x", 1, nil)
		c, x := m.Dial(), topicSettings("x", "max.message.bytes")
		wantAltered(t, c, stepsRequest(brokerSettings(""), setConfig("message.max.bytes", "5000")), nil)
		wantSettings(t, c, x, "max.message.bytes=5000/3")
		wantAltered(t, c, stepsRequest(brokerSettings("1"), setConfig("message.max.bytes", "70")), nil)
		err := m.Client().ProduceSync(t.Context(), &kgo.Record{Topic: "x", Value: []byte("too large with its header")}).FirstErr()
		if !errors.Is(err, kerr.MessageTooLarge) {
			t.Errorf("Produce gives %v, want MESSAGE_TOO_LARGE", err)
		}

		m.Crash(1)
		m.MustBoot()
		c = m.Dial()
		wantSettings(t, c, x, "max.message.bytes=70/2")
		wantSettings(t, c, brokerSettings(""), "message.max.bytes=5000/3")
		wantAltered(t, c, stepsRequest(brokerSettings("1"), setConfig("num.io.threads", "2")), kerr.InvalidRequest)
	})
}

func TestConcurrentAppendsToAListAreAllKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const key = "leader.replication.throttled.replicas"
		m := nodetest.Start(t, nil)
		m.CreateTopic("x", 1, nil)
		var wg sync.WaitGroup
		for i := range 20 {
			c, step := m.Dial(), configStep{Name: key, Op: kmsg.IncrementalAlterConfigOpAppend, Value: new(fmt.Sprintf("%d:1", i))}
			wg.Go(func() { wantAltered(t, c, stepsRequest(topicSettings("x"), step), nil) })
		}
		wg.Wait()
		if got := *describeSettings(m.Dial(), topicSettings("x", key))[0].Configs[0].Value; strings.Count(got, ":") != 20 {
			t.Errorf("the list is %s, want 20 items", got)
		}
	})
}

func TestConfigResourcesThatAreRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := nodetest.Start(t, withACLs).Dial()
		addACLs(t, c, "deny all topic private", "deny all group private")
		for _, test := range []struct {
			subject         configSubject
			describe, alter error
		}{
			{topicSettings("missing"), kerr.UnknownTopicOrPartition, kerr.UnknownTopicOrPartition},
			{topicSettings("a b"), kerr.InvalidTopicException, kerr.InvalidTopicException},
			{topicSettings("private"), kerr.TopicAuthorizationFailed, kerr.TopicAuthorizationFailed},
			{brokerSettings("2"), kerr.InvalidRequest, kerr.InvalidRequest},
			{brokerSettings("-1"), kerr.InvalidRequest, kerr.InvalidRequest},
			{configSubject{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: "private"}, kerr.GroupAuthorizationFailed, kerr.GroupAuthorizationFailed},
			{configSubject{ResourceType: kmsg.ConfigResourceTypeClientMetrics, ResourceName: "m"}, nil, kerr.InvalidRequest},
			{configSubject{ResourceType: 99}, kerr.InvalidRequest, kerr.InvalidRequest},
		} {
			got := describeSettings(c, test.subject)[0]
			if !errors.Is(kerr.ErrorForCode(got.ErrorCode), test.describe) || len(got.Configs) > 0 {
				t.Errorf("describing %+v gives %+v, want %v and no settings", test.subject, got, test.describe)
			}
			wantAltered(t, c, stepsRequest(test.subject), test.alter)
		}
	})
}

func TestRepeatingAResourceCannotInflateADescription(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := describeSettings(nodetest.Start(t, nil).Dial(), slices.Repeat([]configSubject{brokerSettings("1")}, 1000)...)
		if first := slices.IndexFunc(got, func(r kmsg.DescribeConfigsResponseResource) bool { return r.ErrorCode != 0 }); first != 101 {
			t.Errorf("the first refusal is at %d, want it after 100 repeats", first)
		}
	})
}

func TestListConfigResources(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, nil)
		m.CreateTopic("x", 1, nil)
		c := m.Dial()
		for _, test := range []struct {
			version int16
			types   []int8
			want    string
		}{
			{1, nil, "0 [4:1 2:x]"},
			{1, []int8{2, 2, 32}, "0 [2:x]"},
			{1, []int8{2, 99}, "35 []"},
			{0, nil, "0 []"},
		} {
			resp := nodetest.Ask[*kmsg.ListConfigResourcesResponse](c, &kmsg.ListConfigResourcesRequest{Version: test.version, ResourceTypes: test.types})
			var names []string
			for _, r := range resp.ConfigResources {
				names = append(names, fmt.Sprintf("%d:%s", r.Type, r.Name))
			}
			if got := fmt.Sprint(resp.ErrorCode, names); got != test.want {
				t.Errorf("%+v: got %s", test, got)
			}
		}
	})
}

func TestChangedLimitOnDecompressedRecordsAppliesAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, nil)
		m.CreateTopic("x", 1, nil)
		client := m.Client(kgo.ProducerBatchCompression(kgo.GzipCompression()))
		for limit, want := range map[string]error{"20000": nil, "5000": kerr.InvalidRecord} {
			wantAltered(t, m.Dial(), stepsRequest(topicSettings("x"), setConfig("max.decompressed.message.bytes", limit)), nil)
			if err := client.ProduceSync(t.Context(), &kgo.Record{Topic: "x", Value: make([]byte, 10000)}).FirstErr(); !errors.Is(err, want) {
				t.Errorf("with a limit of %s, Produce gives %v, want %v", limit, err, want)
			}
		}
	})
}
