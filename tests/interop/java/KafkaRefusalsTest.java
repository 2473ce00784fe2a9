// Kafka's Java client hears at once that Verdict has no transactions and no compacted topics.

import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.errors.ApiException;
import org.apache.kafka.common.errors.RetriableException;
import org.junit.jupiter.api.Test;

class KafkaRefusalsTest {
  @Test
  void transactionsAreRefusedWithinSeconds() {
    var id = Support.unique();
    try (var producer = Kafka.producer("transactional.id=" + id, "max.block.ms=5000")) {
      var error = assertThrows(KafkaException.class, producer::initTransactions);
      // Running out of time is one of the errors that ask for another try.
      assertFalse(error instanceof RetriableException, error.toString());
    }
  }

  @Test
  void aCompactedTopicIsRefused() throws Exception {
    var topic =
        new NewTopic(Support.unique(), 1, (short) 1).configs(Map.of("cleanup.policy", "compact"));
    try (var admin = Kafka.admin()) {
      var creation = admin.createTopics(List.of(topic)).all();
      var error = assertThrows(ExecutionException.class, () -> creation.get(5, TimeUnit.SECONDS));
      assertInstanceOf(ApiException.class, error.getCause());
      assertFalse(admin.listTopics().names().get().contains(topic.name()));
    }
  }
}
