// Apache Kafka's own command-line tools, judged by what they print. They run inside this JVM, since
// starting one for each command would take most of the time.

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.regex.Pattern;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.utils.internals.Exit;
import org.apache.kafka.tools.ClusterTool;
import org.apache.kafka.tools.ConfigCommand;
import org.apache.kafka.tools.DeleteRecordsCommand;
import org.apache.kafka.tools.GetOffsetShell;
import org.apache.kafka.tools.TopicCommand;
import org.apache.kafka.tools.consumer.group.ConsumerGroupCommand;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.ThrowingConsumer;
import org.junit.jupiter.api.io.TempDir;

class KafkaToolsTest {
  private static final Tool TOPICS = new Tool(TopicCommand::main);
  private static final Tool GROUPS = new Tool(ConsumerGroupCommand::main);
  private static final Tool CONFIGS = new Tool(ConfigCommand::main);
  private static final Tool OFFSETS = new Tool(GetOffsetShell::main);
  private static final Tool DELETE_RECORDS = new Tool(DeleteRecordsCommand::main);
  private static final Tool CLUSTER = new Tool(ClusterTool::main);

  @Test
  void aTopicIsCreatedListedDescribedGrownAndDeleted() throws Throwable {
    var topic = Support.unique();
    var named = " --topic " + topic;
    TOPICS.prints("Created topic", "--create --partitions 2 --config retention.ms=3600000" + named);
    TOPICS.comesToPrint(topic, "--list");
    TOPICS.prints(
        "PartitionCount: 2 ReplicationFactor: 1 Configs: .*retention.ms=3600000",
        "--describe" + named);
    TOPICS.fails("already exists", "--create" + named);

    TOPICS.prints("", "--alter --partitions 3" + named);
    TOPICS.comesToPrint("Partition: 2 Leader: (\\d+) Replicas: \\1 Isr: \\1", "--describe" + named);
    TOPICS.fails("InvalidPartitionsException", "--alter --partitions 1" + named);

    TOPICS.prints("", "--delete" + named);
    TOPICS.comesToPrint("(?s)\\A(?!.*" + topic + ")", "--list");
  }

  @Test
  void aGroupIsListedDescribedWithItsLagResetAndDeleted() throws Throwable {
    var topic = Kafka.newTopic(1);
    var group = Support.unique();
    var named = " --group " + group;
    Kafka.sendValues(topic, Kafka.numbers(10));
    // The columns after the topic: partition, committed offset, end offset, lag and member.
    try (var consumer = Kafka.consumer(
        "group.id=" + group, "client.id=reader", "enable.auto.commit=false",
        "auto.offset.reset=earliest")) {
      consumer.subscribe(List.of(topic));
      Support.eventually("a record", () -> !consumer.poll(Kafka.POLL).isEmpty());
      consumer.commitSync(Map.of(new TopicPartition(topic, 0), new OffsetAndMetadata(4)));
      GROUPS.prints(group, "--list");
      GROUPS.prints(group + " Stable", "--list --state stable");
      GROUPS.prints(topic + " 0 4 10 6 \\S+ \\S*127.0.0.1 reader", "--describe" + named);
      GROUPS.prints("range Stable 1", "--describe --state" + named);
      assertFinds("GroupNotEmptyException", GROUPS.run("--delete" + named).text());
    }
    GROUPS.prints(topic + " 0 4 10 6 -", "--describe" + named);

    var reset = "--reset-offsets --execute --topic " + topic + named;
    GROUPS.prints(topic + " 0 0", reset + " --to-earliest");
    GROUPS.prints(topic + " 0 7", reset + " --shift-by 7");
    GROUPS.prints(topic + " 0 7 10 3 -", "--describe" + named);

    GROUPS.prints("was successful", "--delete" + named);
    assertFalse(GROUPS.prints("", "--list").contains(group));
  }

  @Test
  void retentionIsSetDescribedAndUnset() throws Throwable {
    var named = " --entity-type topics --entity-name " + Kafka.newTopic(1);
    CONFIGS.prints(
        "Completed", "--alter --add-config retention.ms=3600000,retention.bytes=900000000" + named);
    CONFIGS.comesToPrint("^ retention.ms=3600000 ", "--describe" + named);
    CONFIGS.prints("^ retention.bytes=900000000 ", "--describe" + named);

    CONFIGS.prints("Completed", "--alter --delete-config retention.bytes" + named);
    CONFIGS.comesToPrint("^ retention.bytes=-1 ", "--describe --all" + named);
    assertFalse(CONFIGS.prints("retention.ms=", "--describe" + named).contains("retention.bytes"));
    CONFIGS.fails(
        "InvalidConfigurationException", "--alter --add-config retention.ms=soon" + named);
  }

  @Test
  void theClusterAndItsBrokerAreDescribed() throws Throwable {
    try (var admin = Kafka.admin()) {
      var cluster = admin.describeCluster();
      var broker = cluster.controller().get();
      assertEquals(List.of(broker), List.copyOf(cluster.nodes().get()));
      assertEquals(Kafka.BOOTSTRAP, broker.host() + ":" + broker.port());
      CLUSTER.prints("Cluster ID: " + Pattern.quote(cluster.clusterId().get()), "cluster-id");
      CLUSTER.prints(broker.id() + " 127.0.0.1 " + broker.port(), "list-endpoints");
      CONFIGS.prints(
          "^ \\S+=\\S* sensitive=false",
          "--describe --all --entity-type brokers --entity-name " + broker.id());
    }
  }

  @Test
  void deletedRecordsAreGoneAndTheRestKeepTheirOffsets(@TempDir Path directory) throws Throwable {
    var topic = Kafka.newTopic(1);
    Kafka.sendValues(topic, Kafka.numbers(10));
    var request = Files.writeString(directory.resolve("offsets.json"), """
        {"version": 1, "partitions": [{"topic": "%s", "partition": 0, "offset": 7}]}
        """.formatted(topic));
    DELETE_RECORDS.prints("low_watermark: 7", "--offset-json-file " + request);
    OFFSETS.prints(topic + ":0:7$", "--time earliest --topic " + topic);
    OFFSETS.prints(topic + ":0:10$", "--time latest --topic " + topic);
    assertEquals(List.of("7", "8", "9"), Kafka.readValues(topic));
  }

  private static boolean finds(String pattern, String text) {
    return Pattern.compile(pattern, Pattern.MULTILINE).matcher(text).find();
  }

  private static void assertFinds(String pattern, String text) {
    assertTrue(finds(pattern, text), "expected /" + pattern + "/ in:\n" + text);
  }

  /** The text is both of a tool's streams, with each run of blanks as one space. */
  private record Outcome(int status, String text) {}

  private record Tool(ThrowingConsumer<String[]> main) {
    String prints(String pattern, String arguments) throws Throwable {
      var outcome = run(arguments);
      assertEquals(0, outcome.status(), outcome.text());
      assertFinds(pattern, outcome.text());
      return outcome.text();
    }

    /** For a change that Apache Kafka shows a moment after it has confirmed it. */
    void comesToPrint(String pattern, String arguments) throws Throwable {
      for (int tries = 0; tries < 20 && !finds(pattern, run(arguments).text()); tries++) {
        Thread.sleep(100);
      }
      prints(pattern, arguments);
    }

    void fails(String pattern, String arguments) throws Throwable {
      var outcome = run(arguments);
      assertEquals(1, outcome.status(), outcome.text());
      assertFinds(pattern, outcome.text());
    }

    Outcome run(String arguments) throws Throwable {
      var text = new ByteArrayOutputStream();
      var status = new AtomicInteger();
      PrintStream out = System.out, err = System.err, both = new PrintStream(text, true, UTF_8);
      Exit.setExitProcedure((code, message) -> status.compareAndSet(0, code));
      System.setOut(both);
      System.setErr(both);
      try {
        main.accept((arguments + " --bootstrap-server " + Kafka.BOOTSTRAP).split(" "));
      } finally {
        System.setOut(out);
        System.setErr(err);
        Exit.resetExitProcedure();
      }
      return new Outcome(status.get(), text.toString(UTF_8).replaceAll("[ \t]+", " "));
    }
  }
}
