import java.util.Map;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Produced;

/**
 * Counts the values of the topic "words", through a repartition topic and a store with a changelog,
 * and writes each new count to "counts". Its arguments are the brokers and a folder for the store.
 */
final class WordCount {
  private WordCount() {}

  @SuppressWarnings("PMD.CloseResource") // It runs until it is killed.
  public static void main(String[] args) {
    var text = Serdes.String();
    var builder = new StreamsBuilder();
    builder.stream("words", Consumed.with(text, text))
        .groupBy((key, word) -> word, Grouped.with(text, text))
        .count()
        .toStream()
        .mapValues(String::valueOf)
        .to("counts", Produced.with(text, text));

    var streams = new KafkaStreams(builder.build(), new StreamsConfig(Map.of(
        "application.id", "word-count",
        "bootstrap.servers", args[0],
        "state.dir", args[1],
        "processing.guarantee", "exactly_once_v2",
        "num.stream.threads", 2,
        "statestore.cache.max.bytes", 0, // No count is skipped.
        "commit.interval.ms", 1000, // A transaction is nearly always open.
        "producer.transaction.timeout.ms", 30_000,
        "consumer.session.timeout.ms", 10_000)));
    streams.setStateListener((state, before) -> {
      if (state == KafkaStreams.State.ERROR) {
        Runtime.getRuntime().halt(1);
      }
    });
    streams.start();
  }
}
