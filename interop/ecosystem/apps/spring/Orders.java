import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.kafka.annotation.EnableKafka;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.config.ConcurrentKafkaListenerContainerFactory;
import org.springframework.kafka.config.TopicBuilder;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaAdmin;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.core.ProducerFactory;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultAfterRollbackProcessor;
import org.springframework.kafka.transaction.KafkaTransactionManager;
import org.springframework.transaction.support.TransactionTemplate;
import org.springframework.util.backoff.FixedBackOff;

/**
 * Places orders in one transaction, rolls back another, and ships each order in a transaction of
 * its own. It reads the system properties "brokers", "protocol" (of the group) and "orders" (how many).
 */
@Configuration(proxyBeanMethods = false)
@EnableKafka
class Orders {
  private static final String BROKERS = System.getProperty("brokers");
  private static final String BOOTSTRAP = "bootstrap.servers";
  private static final String TOPIC = "orders";

  @SuppressWarnings("PMD.CloseResource") // It runs until it is killed.
  public static void main(String[] args) {
    var context = new AnnotationConfigApplicationContext(Orders.class, Shipper.class);
    var template = context.getBean(Shipper.class).template;
    var transaction = new TransactionTemplate(context.getBean(KafkaTransactionManager.class));
    transaction.executeWithoutResult(status -> {
      template.send(TOPIC, "-1", "-1").join();
      status.setRollbackOnly();
    });
    transaction.executeWithoutResult(status -> {
      for (int order = 0; order < Integer.getInteger(TOPIC); order++) {
        template.send(TOPIC, String.valueOf(order), String.valueOf(order));
      }
    });
  }

  @Bean
  KafkaAdmin admin() {
    var admin = new KafkaAdmin(Map.of(BOOTSTRAP, BROKERS));
    admin.setFatalIfBrokerNotAvailable(true);
    return admin;
  }

  @Bean
  KafkaAdmin.NewTopics topics() {
    return new KafkaAdmin.NewTopics(
        TopicBuilder.name(TOPIC).partitions(4).build(),
        TopicBuilder.name("orders-dlt").partitions(4).build(),
        TopicBuilder.name("shipments").partitions(3).build());
  }

  @Bean
  ProducerFactory<String, String> producers() {
    var factory = new DefaultKafkaProducerFactory<>(Map.of(BOOTSTRAP, BROKERS), new StringSerializer(), new StringSerializer());
    factory.setTransactionIdPrefix("orders-");
    return factory;
  }

  @Bean
  KafkaTemplate<String, String> template(ProducerFactory<String, String> producers) {
    return new KafkaTemplate<>(producers);
  }

  @Bean
  KafkaTransactionManager<String, String> transactions(ProducerFactory<String, String> producers) {
    return new KafkaTransactionManager<>(producers);
  }

  @Bean
  ConcurrentKafkaListenerContainerFactory<String, String> kafkaListenerContainerFactory(
      KafkaTransactionManager<String, String> transactions, KafkaTemplate<String, String> template) {
    Map<String, Object> config = Map.of(BOOTSTRAP, BROKERS, "group.protocol", System.getProperty("protocol"),
        "auto.offset.reset", "earliest", "isolation.level", "read_committed");
    var factory = new ConcurrentKafkaListenerContainerFactory<String, String>();
    factory.setConsumerFactory(new DefaultKafkaConsumerFactory<>(config, new StringDeserializer(), new StringDeserializer()));
    factory.setConcurrency(2);
    factory.getContainerProperties().setKafkaAwareTransactionManager(transactions);
    factory.setAfterRollbackProcessor(new DefaultAfterRollbackProcessor<>(
        new DeadLetterPublishingRecoverer(template), new FixedBackOff(0, 3), template, true));
    return factory;
  }

  /** Fails after it has sent the shipment: once if the order ends in 3, and always if it ends in 07. */
  static final class Shipper {
    private final KafkaTemplate<String, String> template;
    private final Set<Integer> tried = ConcurrentHashMap.newKeySet();

    Shipper(KafkaTemplate<String, String> template) {
      this.template = template;
    }

    @KafkaListener(id = "shipper", topics = TOPIC)
    void ship(String value) {
      template.send("shipments", value, value).join();
      int order = Integer.parseInt(value);
      if (order % 100 == 7 || order % 10 == 3 && tried.add(order)) {
        throw new IllegalStateException("cannot ship order " + order);
      }
    }
  }
}
