import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.MapFunction;
import org.apache.flink.api.common.serialization.SimpleStringSchema;
import org.apache.flink.api.common.state.CheckpointListener;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.sink.TransactionNamingStrategy;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.runtime.state.FunctionInitializationContext;
import org.apache.flink.runtime.state.FunctionSnapshotContext;
import org.apache.flink.streaming.api.checkpoint.CheckpointedFunction;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/**
 * Copies the topic "input" to "output" exactly once, on a cluster inside this JVM. Its arguments
 * are Flink's settings as key=value, and those that begin with "copy." are its own.
 */
final class Copy {
  private Copy() {}

  @SuppressWarnings({"PMD.CloseResource", "PMD.SignatureDeclareThrowsException"}) // It runs until it is killed.
  public static void main(String[] args) throws Exception {
    var config = new Configuration();
    for (var arg : args) {
      var pair = arg.split("=", 2);
      config.setString(pair[0], pair[1]);
    }
    var env = StreamExecutionEnvironment.createLocalEnvironment(1, config);
    var own = config.toMap();
    env.fromSource(source(own), WatermarkStrategy.noWatermarks(), "input").uid("source")
        .map(new Stall(Boolean.parseBoolean(own.get("copy.stall")))).uid("stall")
        .sinkTo(sink(own)).uid("sink");
    env.execute("copy");
  }

  private static KafkaSource<String> source(Map<String, String> own) {
    return KafkaSource.<String>builder()
        .setBootstrapServers(own.get("copy.brokers"))
        .setTopics("input")
        .setGroupId("copy")
        .setStartingOffsets(OffsetsInitializer.earliest())
        .setValueOnlyDeserializer(new SimpleStringSchema())
        .build();
  }

  private static KafkaSink<String> sink(Map<String, String> own) {
    return KafkaSink.<String>builder()
        .setBootstrapServers(own.get("copy.brokers"))
        .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
        .setTransactionalIdPrefix("copy")
        .setTransactionNamingStrategy(TransactionNamingStrategy.valueOf(own.get("copy.naming")))
        .setProperty("transaction.timeout.ms", "900000") // Flink's hour is more than a broker allows.
        .setRecordSerializer(KafkaRecordSerializationSchema.builder()
            .setTopic("output")
            .setKeySerializationSchema(new SimpleStringSchema())
            .setValueSerializationSchema(new SimpleStringSchema())
            .build())
        .build();
  }

  /**
   * If enabled, blocks the thread that it shares with the sink, after a checkpoint and before the
   * news that it is complete. The sink is left with one transaction that a restore must commit,
   * and a later one that it must abort.
   */
  private static final class Stall implements MapFunction<String, String>, CheckpointedFunction, CheckpointListener {
    private static final long serialVersionUID = 1;

    private final boolean enabled;
    private int completed;
    /** The checkpoint that is not yet known to be complete, or 0. */
    private long pending;
    private int recordsBefore;
    private int recordsAfter;

    Stall(boolean enabled) {
      this.enabled = enabled;
    }

    @Override
    public String map(String value) throws InterruptedException {
      if (enabled) {
        if (completed >= 2 && pending > 0 && recordsBefore > 0 && recordsAfter > 0) {
          System.out.println("stalled after checkpoint " + pending);
          Thread.currentThread().join();
        }
        recordsAfter++;
        Thread.sleep(1); // The input must last until the stall.
      }
      return value;
    }

    @Override
    public void snapshotState(FunctionSnapshotContext context) {
      pending = context.getCheckpointId();
      recordsBefore = recordsAfter;
      recordsAfter = 0;
    }

    @Override
    public void notifyCheckpointComplete(long checkpointId) {
      completed++;
      if (checkpointId == pending) {
        pending = 0;
      }
    }

    @Override
    public void initializeState(FunctionInitializationContext context) {
      // Each run counts from nothing.
    }
  }
}
