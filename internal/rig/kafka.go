package rig

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// KafkaVersion is the release of Apache Kafka that klamm is compared with.
const KafkaVersion = "4.4.0"

// kafkaClusterID is "klamm-rig-kafka!" in the form of a Kafka UUID.
const kafkaClusterID = "a2xhbW0tcmlnLWthZmthIQ"

// kafkaPOM takes Kafka's version. Kafka's own artifacts bring no logger.
const kafkaPOM = `<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>klamm</groupId><artifactId>rig</artifactId><version>1</version><packaging>pom</packaging>
  <dependencies>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>%[1]s</version></dependency>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka-tools</artifactId><version>%[1]s</version></dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
  </dependencies>
</project>
`

// KafkaClasspath returns the class path of a Kafka release: broker, clients and
// tools. An empty version means [KafkaVersion]. Maven fetches the jars on first use.
func KafkaClasspath(ctx context.Context, version string) (string, error) {
	if version == "" {
		version = KafkaVersion
	}
	pom := fmt.Sprintf(kafkaPOM, version)
	dir, err := Install("kafka-"+version, pom, func(dir string) error {
		if err := os.WriteFile(filepath.Join(dir, "pom.xml"), []byte(pom), 0o600); err != nil {
			return err
		}
		maven := exec.CommandContext(ctx, "mvn", "--batch-mode", "--quiet",
			"dependency:copy-dependencies", "-DoutputDirectory=jars")
		maven.Dir = dir
		_, err := Output(maven)
		return err
	})
	if err != nil {
		return "", err
	}
	return filepath.Join(dir, "jars", "*"), nil
}

// kafkaRelease is a release that is ready to run.
type kafkaRelease struct {
	java, classpath string
	flags           []string // For a broker's JVM.
}

func installKafka(ctx context.Context, opts Options) (k kafkaRelease, err error) {
	k.flags = LightJVM()
	if opts.Benchmark {
		k.flags = []string{"-Xms1G", "-Xmx1G", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20"}
	}
	if url := opts.Security.JWKSURL; url != "" {
		k.flags = append(k.flags, "-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls="+url)
	}
	if k.java, err = Java(); err != nil {
		return k, err
	}
	k.classpath, err = KafkaClasspath(ctx, opts.KafkaVersion)
	return k, err
}

// command returns the command line of a broker with the given main class and arguments.
func (k kafkaRelease) command(main ...string) []string {
	return slices.Concat([]string{k.java}, k.flags, []string{"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", k.classpath}, main)
}

// prepareKRaft formats the folder of a broker whose properties are written, and sets its command.
func (k kafkaRelease) prepareKRaft(ctx context.Context, b *Broker, formatFlags ...string) error {
	b.argv = k.command("kafka.Kafka", b.Properties())
	_, err := Output(exec.CommandContext(ctx, k.java, slices.Concat(LightJVM(), []string{
		"-cp", k.classpath, "kafka.tools.StorageTool", "format", "--ignore-formatted", "-t", kafkaClusterID, "-c", b.Properties(),
	}, formatFlags)...))
	return err
}

// StartKafka starts Apache Kafka, on a new folder or on one that it has used
// before, and returns once it answers requests.
func StartKafka(ctx context.Context, opts Options) (*Broker, error) {
	k, err := installKafka(ctx, opts)
	if err != nil {
		return nil, err
	}
	b, err := newBroker(opts)
	if err != nil {
		return nil, err
	}
	quorum, err := FreeAddr()
	if err != nil {
		return nil, err
	}
	alone := map[string]string{
		"advertised.listeners": b.clientListeners(),

		"offsets.topic.replication.factor":         "1",
		"transaction.state.log.replication.factor": "1",
		"transaction.state.log.min.isr":            "1",
	}
	overrides := opts.Security.settings(b.Secured, opts.Settings)
	// In Kafka 2, KRaft is a preview with no idempotent producers and few admin calls.
	if strings.HasPrefix(opts.KafkaVersion, "2.") {
		err = k.prepareZooKeeper(b, quorum, alone, overrides)
	} else {
		err = k.prepareOwnController(ctx, b, quorum, alone, overrides)
	}
	if err != nil {
		return nil, err
	}
	return b.startAlone(ctx, opts.Security)
}

// prepareOwnController prepares a broker that is its own controller.
func (k kafkaRelease) prepareOwnController(ctx context.Context, b *Broker, controller string, base, overrides map[string]string) error {
	if err := b.writeProperties(base, map[string]string{
		"process.roles":             "broker,controller",
		"node.id":                   "1",
		"controller.quorum.voters":  "1@" + controller,
		"controller.listener.names": "CONTROLLER",
		"listeners":                 b.clientListeners() + ",CONTROLLER://" + controller,

		"listener.security.protocol.map": protocolMap,

		"share.coordinator.state.topic.replication.factor": "1",
		"share.coordinator.state.topic.min.isr":            "1",
	}, overrides); err != nil {
		return err
	}
	return k.prepareKRaft(ctx, b)
}

//go:embed WithZooKeeper.java
var withZooKeeper []byte

// prepareZooKeeper prepares a broker with a ZooKeeper in the same process, so
// that the two stop and restart together.
func (k kafkaRelease) prepareZooKeeper(b *Broker, zooKeeper string, base, overrides map[string]string) error {
	if err := b.writeProperties(base, map[string]string{
		"broker.id":         "1",
		"zookeeper.connect": zooKeeper,
		"listeners":         b.clientListeners(),
	}, overrides); err != nil {
		return err
	}
	dir := filepath.Dir(b.DataDir)
	source := filepath.Join(dir, "WithZooKeeper.java")
	_, port, _ := strings.Cut(zooKeeper, ":")
	b.argv = k.command(source, filepath.Join(dir, "zookeeper"), port, b.Properties())
	return os.WriteFile(source, withZooKeeper, 0o600)
}
