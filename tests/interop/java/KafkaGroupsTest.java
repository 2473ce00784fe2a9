// Kafka's Java client in consumer groups of both protocols, judged by who receives which record.

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.FutureTask;
import java.util.stream.Stream;
import org.apache.kafka.clients.admin.ConsumerGroupDescription;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.GroupType;
import org.apache.kafka.common.TopicPartition;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class KafkaGroupsTest {
  private static final int PARTITIONS = 6;
  private static final String QUICK = "heartbeat.interval.ms=200";

  private final String group = Support.unique();
  private final KafkaProducer<String, String> producer = Kafka.producer();
  private final List<Member> members = new ArrayList<>();
  /** For each partition, the member that last received from it. */
  private final Map<Integer, Member> owners = new ConcurrentHashMap<>();
  private final Map<String, Integer> timesReceived = new ConcurrentHashMap<>();
  private final List<String> sentBetweenRebalances = new ArrayList<>();
  private String topic;
  private int sent;

  @BeforeEach
  void createTopic() throws Exception {
    topic = Kafka.newTopic(PARTITIONS);
  }

  @AfterEach
  void close() throws Exception {
    producer.close();
    leave(members.toArray(Member[]::new));
  }

  @Test
  void aGroupGrowsAndShrinksWithNothingLost() throws Exception {
    growAndShrink(QUICK);
    assertGroupIs(GroupType.CLASSIC, "range");
  }

  @Test
  void aCooperativeGroupGrowsAndShrinksWithNothingLost() throws Exception {
    growAndShrink(
        QUICK, "partition.assignment.strategy=" + CooperativeStickyAssignor.class.getName());
    assertGroupIs(GroupType.CLASSIC, "cooperative-sticky");
  }

  @Test
  void aGroupThatTheBrokerAssignsGrowsAndShrinksWithNothingLost() throws Exception {
    growAndShrink("group.protocol=consumer");
    assertEquals(GroupType.CONSUMER, describe().type());
  }

  @Test
  void aGroupThatAsksTheBrokerForRangesGrowsAndShrinksWithNothingLost() throws Exception {
    growAndShrink("group.protocol=consumer", "group.remote.assignor=range");
    assertGroupIs(GroupType.CONSUMER, "range");
  }

  @Test
  void aStaticMemberReturnsToItsPartitionsWithNoRebalance() throws Exception {
    var leader = new Member(QUICK, "group.instance.id=leader");
    settleOn(leader);
    var follower = new Member(QUICK, "group.instance.id=follower");
    settleOn(leader, follower);
    leave(leader);
    Thread.sleep(1000); // five heartbeats, any of which would tell the follower of a rebalance
    settleOn(new Member(QUICK, "group.instance.id=leader"), follower);
    assertEquals(List.of(), follower.revoked);
  }

  private void growAndShrink(String... settings) throws Exception {
    var first = new Member(settings);
    settleOn(first);
    var second = new Member(settings);
    var third = new Member(settings);
    settleOn(first, second, third);
    leave(first, second);
    settleOn(third);
  }

  /** Keeps records flowing until these members have equal shares, and nothing is missing. */
  private void settleOn(Member... present) throws Exception {
    Support.eventually("equal shares", () -> {
      sendRound();
      return Stream.of(present).allMatch(
          member -> Collections.frequency(owners.values(), member) == PARTITIONS / present.length);
    });
    sentBetweenRebalances.addAll(sendRound());
    Support.eventually("every record", () -> timesReceived.size() == sent);
    // A rebalance may repeat records in flight. One that came between rebalances comes again only
    // if a commit was lost, or if two members hold its partition.
    for (var value : sentBetweenRebalances) {
      assertEquals(1, timesReceived.get(value), "deliveries of record " + value);
    }
  }

  /** Sends one record to each partition, and returns their values. */
  private List<String> sendRound() {
    var values = new ArrayList<String>();
    for (int partition = 0; partition < PARTITIONS; partition++) {
      values.add(String.valueOf(sent++));
      producer.send(new ProducerRecord<>(topic, partition, null, values.get(partition)));
    }
    producer.flush();
    return values;
  }

  private ConsumerGroupDescription describe() throws Exception {
    try (var admin = Kafka.admin()) {
      return admin.describeConsumerGroups(List.of(group)).all().get().get(group);
    }
  }

  private void assertGroupIs(GroupType type, String assignor) throws Exception {
    var description = describe();
    assertEquals(type, description.type());
    assertEquals(assignor, description.partitionAssignor());
  }

  /** Throws whatever ended a member early. */
  private static void leave(Member... leavers) throws Exception {
    for (var member : leavers) {
      member.leaving = true;
    }
    for (var member : leavers) {
      member.polling.get();
    }
  }

  /** A consumer that joins at once, and polls on a thread of its own. */
  private final class Member implements ConsumerRebalanceListener {
    final List<TopicPartition> revoked = Collections.synchronizedList(new ArrayList<>());
    final FutureTask<Void> polling;
    volatile boolean leaving;

    Member(String... settings) {
      var config = Kafka.config(settings);
      config.putAll(Map.of("group.id", group, "auto.offset.reset", "earliest"));
      polling = new FutureTask<>(() -> poll(config), null);
      members.add(this);
      new Thread(polling).start();
    }

    private void poll(Map<String, Object> config) {
      try (var consumer = new KafkaConsumer<String, String>(config)) {
        consumer.subscribe(List.of(topic), this);
        while (!leaving) {
          for (var got : consumer.poll(Kafka.POLL)) {
            owners.put(got.partition(), this);
            timesReceived.merge(got.value(), 1, Integer::sum);
          }
        }
      }
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
      revoked.addAll(partitions);
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {}
  }
}
