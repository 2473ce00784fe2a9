// What the Java tests share: the broker's address, unique names and waiting.

import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.rabbitmq.client.ConnectionFactory;
import java.net.URI;
import java.util.UUID;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;

final class Support {
  /** In milliseconds. Only a failing test waits this long. */
  static final long PATIENCE = 20_000;

  /** With no trailing slash, which the Java client reads as a vhost with an empty name. */
  static final URI BROKER = URI.create(System.getenv("AMQP_URL").replaceFirst("/$", ""));

  private Support() {}

  static ConnectionFactory factory() throws Exception {
    var factory = new ConnectionFactory();
    factory.setUri(BROKER);
    return factory;
  }

  static String unique() {
    return "interop-java-" + UUID.randomUUID();
  }

  static <T> T next(BlockingQueue<T> from) throws InterruptedException {
    T value = from.poll(PATIENCE, TimeUnit.MILLISECONDS);
    assertNotNull(value, "nothing came");
    return value;
  }

  static void eventually(String what, Callable<Boolean> condition) throws Exception {
    long deadline = System.currentTimeMillis() + PATIENCE;
    while (!condition.call()) {
      assertTrue(System.currentTimeMillis() < deadline, "gave up waiting for " + what);
      Thread.sleep(10);
    }
  }
}
