import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.function.Function;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Runs one request with Kafka's Java client. The protocol is described in driver.go. */
final class Driver {
  private static final ObjectMapper JSON = new ObjectMapper();

  record Header(String key, String value) {}

  record Message(int partition, long offset, String key, String value, List<Header> headers) {}

  record Request(
      String addr, String op, String topic, String group, String codec,
      List<Message> records, int partitions, String key, String value,
      String protocol, String target, int count, List<Visitor.Visit> visits) {}

  private Driver() {}

  public static void main(String[] args) throws ExecutionException, InterruptedException, IOException {
    Request request = JSON.readValue(System.in, Request.class);
    switch (request.op()) {
      case "produce" -> produce(request);
      case "consume" -> consume(request);
      case "copy" -> print(Copier.copy(request));
      case "visit" -> print(Visitor.visitAll(request.visits()));
      case "serialize" -> print(request.records().stream().map(Driver::serialize).toList());
      default -> {
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", request.addr()))) {
          print(administer(admin, request));
        }
      }
    }
  }

  private static void print(Object answer) throws IOException {
    System.out.write(JSON.writeValueAsBytes(answer));
    System.out.println();
  }

  /** Takes the key for the name of a type, and the value for a literal of it. */
  private static byte[] serialize(Message message) {
    String text = message.value();
    return switch (message.key()) {
      case "String" -> serialize(Serdes.String(), text);
      case "Short" -> serialize(Serdes.Short(), Short.valueOf(text));
      case "Integer" -> serialize(Serdes.Integer(), Integer.valueOf(text));
      case "Long" -> serialize(Serdes.Long(), Long.valueOf(text));
      case "Float" -> serialize(Serdes.Float(), Float.valueOf(text));
      case "Double" -> serialize(Serdes.Double(), Double.valueOf(text));
      case "Boolean" -> serialize(Serdes.Boolean(), Boolean.valueOf(text));
      case "UUID" -> serialize(Serdes.UUID(), UUID.fromString(text));
      default -> throw new IllegalArgumentException("unknown type " + message.key());
    };
  }

  private static <T> byte[] serialize(Serde<T> serde, T value) {
    return serde.serializer().serialize("topic", value);
  }

  private static void produce(Request request) throws ExecutionException, InterruptedException {
    Map<String, Object> config = Map.of("bootstrap.servers", request.addr(), "compression.type", request.codec());
    try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
      List<Future<RecordMetadata>> results = new ArrayList<>();
      for (Message message : request.records()) {
        var outgoing = new ProducerRecord<>(request.topic(), message.key(), message.value());
        for (Header header : Objects.requireNonNullElse(message.headers(), List.<Header>of())) {
          outgoing.headers().add(header.key(), header.value().getBytes(UTF_8));
        }
        results.add(producer.send(outgoing));
      }
      for (Future<RecordMetadata> result : results) {
        result.get();
      }
    }
  }

  private static void consume(Request request) throws IOException {
    // SIGTERM runs the hook, and the JVM ends as soon as the hook does.
    var stop = new CompletableFuture<Void>();
    var closed = new CompletableFuture<Void>();
    Runtime.getRuntime().addShutdownHook(new Thread(() -> {
      stop.complete(null);
      closed.join();
    }));

    try {
      if ("share".equals(request.protocol())) {
        share(request, stop);
      } else {
        try (var consumer = subscribe(request, Map.of())) {
          follow(consumer::poll, stop);
        }
      }
    } finally {
      closed.complete(null);
    }
  }

  static KafkaConsumer<String, String> subscribe(Request request, Map<String, Object> more) {
    Map<String, Object> config = new HashMap<>(Map.of(
        "bootstrap.servers", request.addr(), "group.id", request.group(), "group.protocol", request.protocol(),
        "auto.offset.reset", "earliest"));
    config.putAll(more);
    var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
    consumer.subscribe(List.of(request.topic()));
    return consumer;
  }

  private static void share(Request request, Future<Void> stop) throws IOException {
    Map<String, Object> config = Map.of("bootstrap.servers", request.addr(), "group.id", request.group());
    try (var consumer = new KafkaShareConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
      consumer.subscribe(List.of(request.topic()));
      follow(consumer::poll, stop);
      consumer.commitSync();
    }
  }

  private static void follow(Function<Duration, ConsumerRecords<String, String>> poll, Future<Void> stop)
      throws IOException {
    while (!stop.isDone()) {
      for (ConsumerRecord<String, String> incoming : poll.apply(Duration.ofMillis(100))) {
        List<Header> headers = new ArrayList<>();
        incoming.headers().forEach(h -> headers.add(new Header(h.key(), new String(h.value(), UTF_8))));
        print(new Message(incoming.partition(), incoming.offset(), incoming.key(), incoming.value(), headers));
      }
    }
  }

  private static Object administer(Admin admin, Request request) throws ExecutionException, InterruptedException {
    String topic = request.topic();
    var resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
    return switch (request.op()) {
      case "create" -> {
        var created = new NewTopic(topic, request.partitions(), (short) -1);
        yield admin.createTopics(List.of(created.configs(Map.of(request.key(), request.value())))).all().get();
      }
      case "grow" -> admin.createPartitions(Map.of(topic, NewPartitions.increaseTo(request.partitions()))).all().get();
      case "set" -> {
        var change = new AlterConfigOp(new ConfigEntry(request.key(), request.value()), AlterConfigOp.OpType.SET);
        yield admin.incrementalAlterConfigs(Map.of(resource, List.of(change))).all().get();
      }
      case "config" -> admin.describeConfigs(List.of(resource)).all().get().get(resource).get(request.key()).value();
      case "topics" -> {
        Map<String, Integer> counts = new HashMap<>();
        admin.describeTopics(admin.listTopics().names().get()).allTopicNames().get()
            .forEach((name, description) -> counts.put(name, description.partitions().size()));
        yield counts;
      }
      case "delete" -> admin.deleteTopics(List.of(topic)).all().get();
      default -> throw new IllegalArgumentException("unknown op " + request.op());
    };
  }
}
