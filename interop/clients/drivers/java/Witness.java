import com.fasterxml.jackson.databind.ObjectMapper;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Produces, consumes and commits with Kafka's Java client, as witness.go describes. */
final class Witness {
  private static final ObjectMapper JSON = new ObjectMapper();

  private final Map<String, Object> config;
  private final String topic;
  private final CompletableFuture<Void> stop = new CompletableFuture<>();
  /** The highest commits so far, since they must not fall after a rebalance. */
  private final Map<TopicPartition, Long> tried = new HashMap<>();

  private Witness(String addrs, String topic) {
    this.topic = topic;
    config = Map.of("bootstrap.servers", addrs, "request.timeout.ms", 2000,
        "group.id", topic, "auto.offset.reset", "earliest", "enable.auto.commit", false);
  }

  public static void main(String[] args) {
    var witness = new Witness(args[0], args[1]);
    var producing = CompletableFuture.runAsync(() -> witness.produce(Integer.parseInt(args[2])), task -> new Thread(task).start());
    var consuming = CompletableFuture.runAsync(witness::consume, task -> new Thread(task).start());
    // SIGTERM runs the hook, and the JVM ends as soon as the hook does.
    Runtime.getRuntime().addShutdownHook(new Thread(() -> {
      witness.stop.complete(null);
      CompletableFuture.allOf(producing, consuming).join();
    }));
    CompletableFuture.anyOf(producing, consuming).whenComplete((result, error) -> {
      if (error != null) {
        error.printStackTrace(System.err);
        Runtime.getRuntime().halt(1);
      }
    });
  }

  private static void note(Map<String, Object> event) {
    System.out.println(JSON.valueToTree(event));
  }

  private static void noteError(String doing, Exception error) {
    note(Map.of("Kind", "error", "Note", doing + ": " + error));
  }

  private void noteRecord(String kind, int partition, int number, long offset) {
    note(Map.of("Kind", kind, "Partition", topic + "-" + partition, "Record", Map.of("Number", number), "Offset", offset));
  }

  private void noteCommits(String kind, Map<TopicPartition, OffsetAndMetadata> commits) {
    commits.forEach((partition, commit) ->
        note(Map.of("Kind", kind, "Partition", partition.toString(), "Group", topic, "Offset", commit == null ? -1 : commit.offset())));
  }

  private void produce(int partitions) {
    try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
      for (int next = 0; !stop.isDone(); next++) {
        int number = next;
        noteRecord("send", number % partitions, number, 0);
        producer.send(new ProducerRecord<>(topic, number % partitions, null, String.valueOf(number)), (stored, error) -> {
          if (error == null) {
            noteRecord("ack", stored.partition(), number, stored.offset());
          } else {
            noteError("produce", error);
          }
        });
        LockSupport.parkNanos(Duration.ofMillis(3).toNanos());
      }
    }
  }

  private void consume() {
    try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
      consumer.subscribe(List.of(topic));
      while (!stop.isDone()) {
        try {
          readAndCommit(consumer);
        } catch (KafkaException error) {
          noteError("consume", error);
        }
        LockSupport.parkNanos(Duration.ofMillis(50).toNanos());
      }
    }
  }

  private void readAndCommit(Consumer<String, String> consumer) {
    Map<TopicPartition, OffsetAndMetadata> commits = new HashMap<>();
    for (ConsumerRecord<String, String> incoming : consumer.poll(Duration.ofMillis(100))) {
      noteRecord("read", incoming.partition(), Integer.parseInt(incoming.value()), incoming.offset());
      var partition = new TopicPartition(topic, incoming.partition());
      commits.put(partition, new OffsetAndMetadata(tried.merge(partition, incoming.offset() + 1, Math::max)));
    }
    if (!commits.isEmpty()) {
      noteCommits("commit", commits);
      consumer.commitSync(commits);
      noteCommits("committed", commits);
      noteCommits("fetch-commit", consumer.committed(consumer.assignment()));
    }
  }
}
