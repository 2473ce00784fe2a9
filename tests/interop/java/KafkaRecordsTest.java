// Kafka's Java client: records there and back, codecs, acks, times, and a broker that is killed.

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertIterableEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import java.util.function.LongFunction;
import java.util.stream.LongStream;
import org.apache.kafka.clients.consumer.OffsetAndTimestamp;
import org.apache.kafka.clients.consumer.OffsetOutOfRangeException;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeader;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class KafkaRecordsTest {
  private final long now = System.currentTimeMillis();

  @Test
  void keysHeadersNullsTimesAndChosenPartitionsComeBack() throws Exception {
    var topic = Kafka.newTopic(3);
    List<Header> headers = List.of(
        new RecordHeader("a", "1".getBytes(UTF_8)), new RecordHeader("null", null),
        new RecordHeader("empty", new byte[0]), new RecordHeader("a", new byte[] {0, -1}));
    List<ProducerRecord<String, String>> sent = List.of(
        new ProducerRecord<>(topic, 0, now, null, "no key"),
        new ProducerRecord<>(topic, 1, now - 1, "key", "größe", headers),
        new ProducerRecord<>(topic, 2, now - 2, "null value", (String) null),
        new ProducerRecord<>(topic, 2, now - 3, "", ""));
    Kafka.send(sent);
    var received = new ArrayList<ProducerRecord<String, String>>();
    for (int partition = 0; partition < 3; partition++) {
      for (var got : Kafka.read(topic, partition)) {
        received.add(new ProducerRecord<>(
            topic, got.partition(), got.timestamp(), got.key(), got.value(), got.headers()));
      }
    }
    assertEquals(sent, received);
  }

  @ParameterizedTest
  @ValueSource(strings = {"gzip", "snappy", "lz4", "zstd"})
  void compressedRecordsComeBackFromATopicMadeOnFirstUse(String codec) throws Exception {
    var topic = Support.unique();
    var values = Kafka.numbers(100).stream().map(number -> number.repeat(200)).toList();
    Kafka.sendValues(topic, values, "compression.type=" + codec);
    assertEquals(values, Kafka.readValues(topic));
  }

  @ParameterizedTest
  @ValueSource(strings = {"acks=0", "acks=1"})
  void recordsArriveWithFewerAcks(String acks) throws Exception {
    var topic = Kafka.newTopic(1);
    Kafka.sendValues(topic, Kafka.numbers(100), acks);
    Support.eventually("every record", () -> Kafka.readValues(topic).equals(Kafka.numbers(100)));
  }

  @Test
  void aTimeFindsTheFirstRecordAtOrAfterItEvenInsideACompressedBatch() throws Exception {
    var place = new TopicPartition(Kafka.newTopic(1), 0);
    var records = LongStream.of(30, 20, 10)
        .mapToObj(age -> new ProducerRecord<>(place.topic(), 0, now - age, "key", "value"));
    Kafka.send(records.toList(), "compression.type=gzip", "linger.ms=200");
    try (var consumer = Kafka.consumer()) {
      LongFunction<OffsetAndTimestamp> find =
          time -> consumer.offsetsForTimes(Map.of(place, time)).get(place);
      assertEquals(0, find.apply(now - 99).offset());
      assertEquals(1, find.apply(now - 20).offset());
      assertEquals(2, find.apply(now - 15).offset());
      assertEquals(now - 10, find.apply(now - 15).timestamp());
      assertNull(find.apply(now));
    }
  }

  @Test
  void anOffsetPastTheEndIsOutOfRange() throws Exception {
    var place = new TopicPartition(Kafka.newTopic(1), 0);
    try (var consumer = Kafka.consumer("auto.offset.reset=none")) {
      consumer.assign(List.of(place));
      consumer.seek(place, 1);
      var patience = Duration.ofMillis(Support.PATIENCE);
      assertThrows(OffsetOutOfRangeException.class, () -> consumer.poll(patience));
    }
  }

  @Test
  void anIdempotentProducerNeitherLosesNorRepeatsWhenTheBrokerIsKilled() throws Exception {
    var topic = Kafka.newTopic(1);
    var sends = new ArrayList<Future<RecordMetadata>>();
    try (var producer = Kafka.producer()) {
      Process crash = null;
      for (int afterwards = 0; afterwards < 500; Thread.sleep(1)) {
        sends.add(producer.send(new ProducerRecord<>(topic, String.valueOf(sends.size()))));
        if (sends.size() == 500) {
          sends.get(0).get();
          crash = new ProcessBuilder(System.getenv("BROKER_CONTROL"), "crash").inheritIO().start();
        }
        afterwards += crash != null && !crash.isAlive() ? 1 : 0;
      }
      assertEquals(0, crash.exitValue());
    }
    for (int number = 0; number < sends.size(); number++) {
      assertEquals(number, sends.get(number).get().offset());
    }
    assertIterableEquals(Kafka.numbers(sends.size()), Kafka.readValues(topic));
  }
}
