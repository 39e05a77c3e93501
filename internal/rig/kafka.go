package rig

import (
	"context"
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

// StartKafka formats a folder, unless it is formatted already, and starts
// Apache Kafka on it as both broker and controller. It returns once Kafka
// answers requests.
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
	properties, err := writeKafkaProperties(b, opts.Settings)
	if err != nil {
		return nil, err
	}
	format := append(LightJVM(), "-cp", classpath, "kafka.tools.StorageTool",
		"format", "--ignore-formatted", "-t", kafkaClusterID, "-c", properties)
	if _, err := Output(exec.CommandContext(ctx, java, format...)); err != nil {
		return nil, err
	}

	flags := LightJVM()
	if opts.Benchmark {
		flags = []string{"-Xms1G", "-Xmx1G", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20"}
	}
	b.argv = slices.Concat([]string{java}, flags,
		[]string{"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", classpath, "kafka.Kafka", properties})
	if err := b.launch(ctx); err != nil {
		return nil, err
	}
	return b, nil
}

// writeKafkaProperties writes the least that one node needs, under the caller's
// settings, and returns the file's path.
func writeKafkaProperties(b *Broker, overrides map[string]string) (string, error) {
	controller, err := freeAddr()
	for err == nil && controller == b.Addr {
		controller, err = freeAddr()
	}
	if err != nil {
		return "", err
	}
	settings := map[string]string{
		"process.roles":             "broker,controller",
		"node.id":                   "1",
		"controller.quorum.voters":  "1@" + controller,
		"controller.listener.names": "CONTROLLER",
		"listeners":                 "PLAINTEXT://" + b.Addr + ",CONTROLLER://" + controller,
		"advertised.listeners":      "PLAINTEXT://" + b.Addr,
		"log.dirs":                  filepath.ToSlash(b.DataDir),

		"offsets.topic.replication.factor":                 "1",
		"transaction.state.log.replication.factor":         "1",
		"transaction.state.log.min.isr":                    "1",
		"share.coordinator.state.topic.replication.factor": "1",
		"share.coordinator.state.topic.min.isr":            "1",
	}
	maps.Copy(settings, overrides)
	path := filepath.Join(filepath.Dir(b.DataDir), "server.properties")
	return path, os.WriteFile(path, []byte(strings.Join(pairs(settings), "\n")+"\n"), 0o600)
}
