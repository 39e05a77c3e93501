import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringSerializer;

/** Copies records in transactions, as Copier in clients.go describes. */
final class Copier {
  private Copier() {}

  static String copy(Driver.Request request) {
    Map<String, Object> config = Map.of("isolation.level", "read_committed", "enable.auto.commit", false);
    try (var consumer = Driver.subscribe(request, config);
        KafkaProducer<String, String> zombie = newProducer(request);
        KafkaProducer<String, String> producer = newProducer(request)) {
      List<ProducerRecord<String, String>> copies = new ArrayList<>();
      Map<TopicPartition, OffsetAndMetadata> offsets = new HashMap<>();
      while (copies.size() < request.count()) {
        ConsumerRecords<String, String> read = consumer.poll(Duration.ofMillis(100));
        read.forEach(incoming -> copies.add(new ProducerRecord<>(request.target(), incoming.value())));
        offsets.putAll(read.nextOffsets());
      }

      zombie.initTransactions();
      write(zombie, copies);
      producer.initTransactions();
      for (Runnable end : List.<Runnable>of(producer::abortTransaction, producer::commitTransaction)) {
        write(producer, copies);
        producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
        end.run();
      }
      try {
        zombie.commitTransaction();
        return "";
      } catch (KafkaException refusal) {
        return refusal.toString();
      }
    }
  }

  private static KafkaProducer<String, String> newProducer(Driver.Request request) {
    Map<String, Object> config = Map.of("bootstrap.servers", request.addr(), "transactional.id", request.topic());
    return new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
  }

  private static void write(KafkaProducer<String, String> producer, List<ProducerRecord<String, String>> copies) {
    producer.beginTransaction();
    copies.forEach(producer::send);
    producer.flush();
  }
}
