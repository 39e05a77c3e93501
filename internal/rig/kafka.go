package rig

import (
	"context"
	_ "embed"
	"fmt"
	"maps"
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

// StartKafka starts Apache Kafka, on a new folder or on one that it has used
// before, and returns once it answers requests.
func StartKafka(ctx context.Context, opts Options) (*Broker, error) {
	java, err := Java()
	if err != nil {
		return nil, err
	}
	classpath, err := KafkaClasspath(ctx, opts.KafkaVersion)
	if err != nil {
		return nil, err
	}
	b, err := newBroker(opts)
	if err != nil {
		return nil, err
	}
	quorum, err := freeAddr()
	for err == nil && quorum == b.Addr {
		quorum, err = freeAddr()
	}
	if err != nil {
		return nil, err
	}

	var main []string
	// In Kafka 2, KRaft is a preview with no idempotent producers and few admin calls.
	if strings.HasPrefix(opts.KafkaVersion, "2.") {
		main, err = prepareZooKeeper(b, quorum, opts.Settings)
	} else {
		main, err = prepareKRaft(ctx, b, quorum, opts.Settings, java, classpath)
	}
	if err != nil {
		return nil, err
	}

	flags := LightJVM()
	if opts.Benchmark {
		flags = []string{"-Xms1G", "-Xmx1G", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20"}
	}
	b.argv = slices.Concat([]string{java}, flags,
		[]string{"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", classpath}, main)
	if err := b.launch(ctx); err != nil {
		return nil, err
	}
	return b, nil
}

// prepareKRaft formats the folder of a broker that is its own controller, and
// returns its main class and arguments.
func prepareKRaft(
	ctx context.Context, b *Broker, controller string, overrides map[string]string, java, classpath string,
) ([]string, error) {
	properties, err := writeKafkaProperties(b, map[string]string{
		"process.roles":             "broker,controller",
		"node.id":                   "1",
		"controller.quorum.voters":  "1@" + controller,
		"controller.listener.names": "CONTROLLER",
		"listeners":                 "PLAINTEXT://" + b.Addr + ",CONTROLLER://" + controller,

		"share.coordinator.state.topic.replication.factor": "1",
		"share.coordinator.state.topic.min.isr":            "1",
	}, overrides)
	if err != nil {
		return nil, err
	}
	format := append(LightJVM(), "-cp", classpath, "kafka.tools.StorageTool",
		"format", "--ignore-formatted", "-t", kafkaClusterID, "-c", properties)
	_, err = Output(exec.CommandContext(ctx, java, format...))
	return []string{"kafka.Kafka", properties}, err
}

//go:embed WithZooKeeper.java
var withZooKeeper []byte

// prepareZooKeeper returns the source file and arguments that run a broker with
// a ZooKeeper in the same process, so that the two stop and restart together.
func prepareZooKeeper(b *Broker, zooKeeper string, overrides map[string]string) ([]string, error) {
	properties, err := writeKafkaProperties(b, map[string]string{
		"broker.id":         "1",
		"zookeeper.connect": zooKeeper,
		"listeners":         "PLAINTEXT://" + b.Addr,
	}, overrides)
	if err != nil {
		return nil, err
	}
	dir := filepath.Dir(b.DataDir)
	source := filepath.Join(dir, "WithZooKeeper.java")
	_, port, _ := strings.Cut(zooKeeper, ":")
	return []string{source, filepath.Join(dir, "zookeeper"), port, properties}, os.WriteFile(source, withZooKeeper, 0o600)
}

// writeKafkaProperties writes the least that one node needs, under the settings
// of its mode and then the caller's, and returns the file's path.
func writeKafkaProperties(b *Broker, mode, overrides map[string]string) (string, error) {
	settings := map[string]string{
		"advertised.listeners": "PLAINTEXT://" + b.Addr,
		"log.dirs":             filepath.ToSlash(b.DataDir),

		"offsets.topic.replication.factor":         "1",
		"transaction.state.log.replication.factor": "1",
		"transaction.state.log.min.isr":            "1",
	}
	maps.Copy(settings, mode)
	maps.Copy(settings, overrides)
	path := filepath.Join(filepath.Dir(b.DataDir), "server.properties")
	return path, os.WriteFile(path, []byte(strings.Join(pairs(settings), "\n")+"\n"), 0o600)
}
