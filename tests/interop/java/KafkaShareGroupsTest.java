// Kafka's share consumer: where a group starts, the three verdicts, and sharing one partition.

import static org.apache.kafka.clients.consumer.AcknowledgeType.ACCEPT;
import static org.apache.kafka.clients.consumer.AcknowledgeType.REJECT;
import static org.apache.kafka.clients.consumer.AcknowledgeType.RELEASE;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.Function;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.config.ConfigResource;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class KafkaShareGroupsTest {
  private static final String EXPLICIT = "share.acknowledgement.mode=explicit";

  private final String group = Support.unique();
  private String topic;

  @BeforeEach
  void createTopic() throws Exception {
    topic = Kafka.newTopic(1);
  }

  @Test
  void aNewGroupStartsAtTheEnd() throws Exception {
    Kafka.sendValues(topic, List.of("old"));
    var received = new ArrayList<String>();
    try (var consumer = join(); var producer = Kafka.producer()) {
      Support.eventually("a record", () -> {
        producer.send(new ProducerRecord<>(topic, "new")).get();
        consumer.poll(Kafka.POLL).forEach(got -> received.add(got.value()));
        return !received.isEmpty();
      });
    }
    assertFalse(received.contains("old"));
  }

  @Test
  void aReleasedRecordComesAgainAndAcceptedOrRejectedOnesDoNot() throws Exception {
    startAtEarliest();
    Kafka.sendValues(topic, List.of("accept", "release", "reject"));
    var firstVerdicts = Map.of("accept#1", ACCEPT, "release#1", RELEASE, "reject#1", REJECT);
    try (var consumer = join(EXPLICIT)) {
      assertEquals(
          List.of("accept#1", "reject#1", "release#1", "release#2"),
          judge(consumer, 4, delivery -> firstVerdicts.getOrDefault(delivery, ACCEPT)));
    }
    // Closing gave back anything unsettled, which would come ahead of this.
    Kafka.sendValues(topic, List.of("last"));
    try (var consumer = join(EXPLICIT)) {
      assertEquals(List.of("last#1"), judge(consumer, 1, delivery -> ACCEPT));
    }
  }

  @Test
  void aRecordThatAClosingConsumerHeldGoesToAnother() throws Exception {
    startAtEarliest();
    Kafka.sendValues(topic, List.of("held"));
    try (var consumer = join(EXPLICIT)) {
      Support.eventually("the record", () -> !consumer.poll(Kafka.POLL).isEmpty());
    }
    try (var consumer = join(EXPLICIT)) {
      assertEquals(List.of("held#2"), judge(consumer, 1, delivery -> ACCEPT));
    }
  }

  @Test
  void twoConsumersShareAPartitionAndEachRecordGoesToOne() throws Exception {
    startAtEarliest();
    var sent = new ArrayList<String>();
    var toFirst = new ArrayList<String>();
    var toSecond = new ArrayList<String>();
    try (var first = join(); var second = join(); var producer = Kafka.producer()) {
      Support.eventually("both to have some, and every record", () -> {
        // A record before each poll, or the first to ask would take them all.
        for (var turn : List.of(Map.entry(first, toFirst), Map.entry(second, toSecond))) {
          if (toFirst.size() < 10 || toSecond.size() < 10) {
            sent.add(String.valueOf(sent.size()));
            producer.send(new ProducerRecord<>(topic, sent.get(sent.size() - 1))).get();
          }
          turn.getKey().poll(Kafka.POLL).forEach(got -> turn.getValue().add(got.value()));
        }
        return toFirst.size() >= 10 && toSecond.size() >= 10
            && toFirst.size() + toSecond.size() >= sent.size();
      });
    }
    toFirst.addAll(toSecond);
    assertEquals(sent.stream().sorted().toList(), toFirst.stream().sorted().toList());
  }

  private void startAtEarliest() throws Exception {
    var resource = new ConfigResource(ConfigResource.Type.GROUP, group);
    var setting = new ConfigEntry("share.auto.offset.reset", "earliest");
    try (var admin = Kafka.admin()) {
      var change = new AlterConfigOp(setting, AlterConfigOp.OpType.SET);
      admin.incrementalAlterConfigs(Map.of(resource, List.of(change))).all().get();
    }
  }

  private KafkaShareConsumer<String, String> join(String... settings) {
    var config = Kafka.config(settings);
    config.put("group.id", group);
    var consumer = new KafkaShareConsumer<String, String>(config);
    consumer.subscribe(List.of(topic));
    return consumer;
  }

  /** Settles at least `count` deliveries, each named "value#attempt", and returns them sorted. */
  private static List<String> judge(
      KafkaShareConsumer<String, String> consumer, int count,
      Function<String, AcknowledgeType> verdict) throws Exception {
    var deliveries = new ArrayList<String>();
    Support.eventually(count + " deliveries", () -> {
      for (var got : consumer.poll(Kafka.POLL)) {
        var delivery = got.value() + "#" + got.deliveryCount().orElseThrow();
        deliveries.add(delivery);
        consumer.acknowledge(got, verdict.apply(delivery));
      }
      consumer.commitSync().values().forEach(error -> assertEquals(Optional.empty(), error));
      return deliveries.size() >= count;
    });
    return deliveries.stream().sorted().toList();
  }
}
