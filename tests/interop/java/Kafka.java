// What the Kafka tests share: clients with default settings, topics, and reading a partition.

import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

final class Kafka {
  static final String BOOTSTRAP = System.getenv("KAFKA_BOOTSTRAP");
  static final Duration POLL = Duration.ofMillis(50);

  private Kafka() {}

  /** Each setting is "name=value". */
  static Map<String, Object> config(String... settings) {
    var config = new HashMap<String, Object>();
    config.put("bootstrap.servers", BOOTSTRAP);
    config.put("key.serializer", StringSerializer.class);
    config.put("value.serializer", StringSerializer.class);
    config.put("key.deserializer", StringDeserializer.class);
    config.put("value.deserializer", StringDeserializer.class);
    for (var setting : settings) {
      config.put(setting.split("=")[0], setting.split("=")[1]);
    }
    return config;
  }

  static Admin admin() {
    return Admin.create(config());
  }

  static KafkaProducer<String, String> producer(String... settings) {
    return new KafkaProducer<>(config(settings));
  }

  static KafkaConsumer<String, String> consumer(String... settings) {
    return new KafkaConsumer<>(config(settings));
  }

  static String newTopic(int partitions) throws Exception {
    var topic = Support.unique();
    try (var admin = admin()) {
      admin.createTopics(List.of(new NewTopic(topic, Optional.of(partitions), Optional.empty())))
          .all().get();
      // Apache Kafka leads a partition a moment after it creates it. This call retries till then.
      var last = new TopicPartition(topic, partitions - 1);
      admin.listOffsets(Map.of(last, OffsetSpec.latest())).all().get();
    }
    return topic;
  }

  /** "0", "1" and so on. */
  static List<String> numbers(int count) {
    return IntStream.range(0, count).mapToObj(String::valueOf).toList();
  }

  /** Returns once all are acknowledged. */
  static void send(List<ProducerRecord<String, String>> records, String... settings)
      throws Exception {
    try (var producer = producer(settings)) {
      for (var sent : records.stream().map(producer::send).toList()) {
        sent.get();
      }
    }
  }

  static void sendValues(String topic, List<String> values, String... settings) throws Exception {
    send(values.stream().map(value -> new ProducerRecord<String, String>(topic, value)).toList(),
        settings);
  }

  /** All that the partition holds. */
  static List<ConsumerRecord<String, String>> read(String topic, int partition) throws Exception {
    var place = new TopicPartition(topic, partition);
    var records = new ArrayList<ConsumerRecord<String, String>>();
    try (var consumer = consumer()) {
      consumer.assign(List.of(place));
      consumer.seekToBeginning(List.of(place));
      long end = consumer.endOffsets(List.of(place)).get(place);
      Support.eventually("the end of the partition", () -> {
        consumer.poll(POLL).forEach(records::add);
        return consumer.position(place) >= end;
      });
    }
    return records;
  }

  static List<String> readValues(String topic) throws Exception {
    return read(topic, 0).stream().map(ConsumerRecord::value).toList();
  }
}
