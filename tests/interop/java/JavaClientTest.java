// The RabbitMQ Java client: confirms, routing, prefetch, cancellation, properties and headers.

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.rabbitmq.client.AMQP.BasicProperties;
import com.rabbitmq.client.BuiltinExchangeType;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.ConfirmCallback;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.Delivery;
import com.rabbitmq.client.GetResponse;
import com.rabbitmq.client.MessageProperties;
import com.rabbitmq.client.impl.LongStringHelper;
import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.Date;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ConcurrentSkipListSet;
import java.util.concurrent.LinkedBlockingQueue;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class JavaClientTest {
  private final List<String> queues = new ArrayList<>();
  private Connection connection;
  private Channel channel;

  @BeforeEach
  void connect() throws Exception {
    connection = Support.factory().newConnection();
    channel = connection.createChannel();
    channel.confirmSelect();
  }

  @AfterEach
  void disconnect() throws Exception {
    var cleaner = connection.createChannel();
    for (var queue : queues) {
      cleaner.queueDelete(queue);
    }
    connection.close();
  }

  @Test
  void pipelinedPublishesAreAllConfirmed() throws Exception {
    var queue = queue();
    var pending = new ConcurrentSkipListSet<Long>();
    ConfirmCallback onAck =
        (tag, multiple) -> pending.subSet(multiple ? 0 : tag, true, tag, true).clear();
    channel.addConfirmListener(onAck, (tag, multiple) -> {});
    for (int n = 0; n < 1000; n++) {
      pending.add(channel.getNextPublishSeqNo());
      channel.basicPublish("", queue, MessageProperties.PERSISTENT_BASIC, new byte[100]);
    }
    channel.waitForConfirmsOrDie(Support.PATIENCE);
    Support.eventually("the listener to see every confirm", pending::isEmpty);
    assertEquals(1000, channel.messageCount(queue));
  }

  @Test
  void topicExchangeMatchesWords() throws Exception {
    var exchange = exchange(BuiltinExchangeType.TOPIC);
    var oneWord = bound(exchange, "eu.*", null);
    var anyWords = bound(exchange, "eu.#", null);
    var twice = bound(exchange, "#.paid", null);
    channel.queueBind(twice, exchange, "*.order.*");
    for (var key : List.of("eu", "eu.paid", "eu.order.paid", "us.order.new", "europe.new", "")) {
      publish(exchange, key, null, key);
    }
    assertEquals(List.of("eu.paid"), drain(oneWord));
    assertEquals(List.of("eu", "eu.paid", "eu.order.paid"), drain(anyWords));
    assertEquals(List.of("eu.paid", "eu.order.paid", "us.order.new"), drain(twice));
  }

  @Test
  void headersExchangeMatchesAllOrAny() throws Exception {
    var exchange = exchange(BuiltinExchangeType.HEADERS);
    var all = bound(exchange, "", Map.of("x-match", "all", "kind", "pdf", "pages", 2));
    var any = bound(exchange, "", Map.of("x-match", "any", "kind", "pdf", "pages", 2));
    publish(exchange, "ignored", Map.of("kind", "pdf", "pages", 2, "extra", true), "both");
    publish(exchange, "", Map.of("kind", "pdf", "pages", 3), "one");
    publish(exchange, "", Map.of("kind", "zip", "pages", "2"), "text is not a number");
    publish(exchange, "", null, "no headers");
    assertEquals(List.of("both"), drain(all));
    assertEquals(List.of("both", "one"), drain(any));
  }

  @Test
  void prefetchLimitsEachConsumerOfAChannel() throws Exception {
    var queue = queue();
    for (int n = 0; n < 10; n++) {
      publish("", queue, null, "job " + n);
    }
    channel.basicQos(2);
    var first = consume(queue);
    assertEquals("job 0", text(Support.next(first).getBody()));
    var held = Support.next(first);
    assertEquals(8, channel.messageCount(queue));

    var second = consume(queue);
    assertEquals("job 2", text(Support.next(second).getBody()));
    assertEquals("job 3", text(Support.next(second).getBody()));
    assertEquals(6, channel.messageCount(queue));

    channel.basicAck(held.getEnvelope().getDeliveryTag(), false);
    assertEquals("job 4", text(Support.next(first).getBody()));
    assertEquals(5, channel.messageCount(queue));
  }

  @Test
  void deletingAQueueCancelsItsConsumer() throws Exception {
    var queue = queue();
    var cancelled = new LinkedBlockingQueue<String>();
    var tag = channel.basicConsume(queue, (consumer, delivery) -> {}, cancelled::add);
    assertEquals(1, channel.consumerCount(queue));
    try (var other = Support.factory().newConnection()) {
      other.createChannel().queueDelete(queue);
    }
    assertEquals(tag, Support.next(cancelled));
    assertEquals(0, channel.messageCount(queue()), "the channel still works");
  }

  @Test
  void everyPropertyRoundTrips() throws Exception {
    var sent =
        new BasicProperties.Builder()
            .contentType("application/json")
            .contentEncoding("gzip")
            .headers(Map.of("attempt", 1))
            .deliveryMode(2)
            .priority(7)
            .correlationId("correlation")
            .replyTo("replies")
            .expiration("600000")
            .messageId("message")
            .timestamp(new Date(1_700_000_000_000L))
            .type("order.paid")
            .userId(Support.factory().getUsername())
            .appId("shop")
            .clusterId("cluster")
            .build();
    assertEquals(sent, roundTrip(sent));
    assertEquals(new BasicProperties(), roundTrip(new BasicProperties()));
  }

  @Test
  void everyHeaderTypeRoundTrips() throws Exception {
    var headers = new HashMap<String, Object>();
    headers.put("boolean", true);
    headers.put("byte", Byte.MIN_VALUE);
    headers.put("short", Short.MIN_VALUE);
    headers.put("int", Integer.MIN_VALUE);
    headers.put("long", Long.MIN_VALUE);
    headers.put("small long", 1L);
    headers.put("float", 1.5f);
    headers.put("double", Math.PI);
    headers.put("decimal", new BigDecimal("12.340"));
    headers.put("text", LongStringHelper.asLongString("grüße ".repeat(100)));
    headers.put("not UTF-8", LongStringHelper.asLongString(new byte[] {-1, -2}));
    headers.put("timestamp", new Date(1_700_000_000_000L));
    headers.put("array", List.of(1, 2L, List.of(false), Map.of()));
    headers.put("table", Map.of("inner", Map.of("depth", (short) 2)));
    headers.put("void", null);
    headers.put("bytes", new byte[] {0, -1, 127});

    var sent = new BasicProperties.Builder().headers(headers).build();
    var received = new HashMap<>(roundTrip(sent).getHeaders());
    // Arrays compare by identity, so this one is checked apart.
    assertArrayEquals((byte[]) headers.remove("bytes"), (byte[]) received.remove("bytes"));
    assertEquals(headers, received);
  }

  private String queue() throws Exception {
    var queue = channel.queueDeclare(Support.unique(), true, false, false, null).getQueue();
    queues.add(queue);
    return queue;
  }

  /** An exchange that goes with its last binding. */
  private String exchange(BuiltinExchangeType type) throws Exception {
    var exchange = Support.unique();
    channel.exchangeDeclare(exchange, type, false, true, null);
    return exchange;
  }

  /** A server-named, exclusive queue with one binding. */
  private String bound(String exchange, String key, Map<String, Object> match) throws Exception {
    var queue = channel.queueDeclare().getQueue();
    assertTrue(queue.startsWith("amq.gen-"), queue);
    channel.queueBind(queue, exchange, key, match);
    return queue;
  }

  private void publish(String exchange, String key, Map<String, Object> headers, String body)
      throws Exception {
    var properties = new BasicProperties.Builder().headers(headers).build();
    channel.basicPublish(exchange, key, properties, body.getBytes(UTF_8));
    channel.waitForConfirmsOrDie(Support.PATIENCE);
  }

  private BlockingQueue<Delivery> consume(String queue) throws Exception {
    var deliveries = new LinkedBlockingQueue<Delivery>();
    channel.basicConsume(queue, (tag, delivery) -> deliveries.add(delivery), tag -> {});
    return deliveries;
  }

  private List<String> drain(String queue) throws Exception {
    var bodies = new ArrayList<String>();
    for (GetResponse got; (got = channel.basicGet(queue, true)) != null; ) {
      bodies.add(text(got.getBody()));
    }
    return bodies;
  }

  private BasicProperties roundTrip(BasicProperties properties) throws Exception {
    var queue = queue();
    channel.basicPublish("", queue, properties, new byte[0]);
    return Support.next(consume(queue)).getProperties();
  }

  private static String text(byte[] body) {
    return new String(body, UTF_8);
  }
}
