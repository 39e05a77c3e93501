import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Visits secured listeners, as Visitor in visit.go describes. */
final class Visitor {
  private static final String SECURITY = "org.apache.kafka.common.security.";

  record Visit(
      String addr, String topic, int count, int pauseMillis, String protocol, String authority, String identity,
      String mechanism, String user, String password, String tokenUrl, String token) {}

  private Visitor() {}

  static List<String> visitAll(List<Visit> visits) {
    System.setProperty("org.apache.kafka.sasl.oauthbearer.allowed.urls",
        String.join(",", visits.stream().map(Visit::tokenUrl).toList()));
    var running = visits.stream()
        .map(visit -> CompletableFuture.supplyAsync(() -> failureOf(visit), task -> new Thread(task).start()))
        .toList();
    return running.stream().map(CompletableFuture::join).toList();
  }

  private static String failureOf(Visit visit) {
    try (KafkaProducer<String, String> producer =
        new KafkaProducer<>(login(visit), new StringSerializer(), new StringSerializer())) {
      send(producer, visit);
      follow(producer, visit);
      return "";
    } catch (ExecutionException | InterruptedException | KafkaException failure) {
      return failure + ", caused by " + failure.getCause();
    }
  }

  private static void send(KafkaProducer<String, String> producer, Visit visit)
      throws ExecutionException, InterruptedException {
    producer.send(new ProducerRecord<>(visit.topic(), visit.user())).get();
  }

  /** Sends each further record once the one before has been read. */
  private static void follow(KafkaProducer<String, String> producer, Visit visit)
      throws ExecutionException, InterruptedException {
    Map<String, Object> config = login(visit);
    config.putAll(Map.of("group.id", visit.topic(), "auto.offset.reset", "earliest", "enable.auto.commit", false));
    try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
      consumer.subscribe(List.of(visit.topic()));
      long read = -1;
      for (int offset = 0; offset < visit.count(); offset++) {
        if (offset > 0) {
          Thread.sleep(visit.pauseMillis());
          send(producer, visit);
        }
        while (read < offset) {
          for (var incoming : consumer.poll(Duration.ofSeconds(1))) {
            read = incoming.offset();
          }
        }
      }
      consumer.commitSync();
    }
  }

  private static Map<String, Object> login(Visit visit) {
    Map<String, Object> config = new HashMap<>(Map.of(
        "bootstrap.servers", visit.addr(), "security.protocol", visit.protocol(),
        "ssl.truststore.type", "PEM", "ssl.truststore.location", visit.authority()));
    if (!visit.identity().isEmpty()) {
      config.putAll(Map.of("ssl.keystore.type", "PEM", "ssl.keystore.location", visit.identity()));
    }
    if (!visit.mechanism().isEmpty()) {
      config.put("sasl.mechanism", visit.mechanism());
      config.putAll(credentials(visit));
    }
    return config;
  }

  private static Map<String, String> credentials(Visit visit) {
    String options = " required username=\"%s\" password=\"%s\";".formatted(visit.user(), visit.password());
    return switch (visit.mechanism()) {
      case "PLAIN" -> Map.of("sasl.jaas.config", SECURITY + "plain.PlainLoginModule" + options);
      case "OAUTHBEARER" -> Map.of(
          "sasl.jaas.config", SECURITY + "oauthbearer.OAuthBearerLoginModule required;",
          "sasl.login.callback.handler.class", SECURITY + "oauthbearer.OAuthBearerLoginCallbackHandler",
          "sasl.oauthbearer.token.endpoint.url", visit.tokenUrl(),
          "sasl.oauthbearer.client.credentials.client.id", visit.user(),
          "sasl.oauthbearer.client.credentials.client.secret", visit.password());
      default -> Map.of("sasl.jaas.config", SECURITY + "scram.ScramLoginModule" + options);
    };
  }
}
