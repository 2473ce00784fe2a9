// Spring AMQP: declarations, request and reply, listeners, dead letters and correlated confirms.

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.concurrent.LinkedBlockingQueue;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.springframework.amqp.AmqpRejectAndDontRequeueException;
import org.springframework.amqp.core.AnonymousQueue;
import org.springframework.amqp.core.BindingBuilder;
import org.springframework.amqp.core.Message;
import org.springframework.amqp.core.MessageListener;
import org.springframework.amqp.core.QueueBuilder;
import org.springframework.amqp.core.TopicExchange;
import org.springframework.amqp.rabbit.connection.CachingConnectionFactory;
import org.springframework.amqp.rabbit.connection.CorrelationData;
import org.springframework.amqp.rabbit.core.RabbitAdmin;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.rabbit.listener.SimpleMessageListenerContainer;
import org.springframework.amqp.rabbit.listener.adapter.MessageListenerAdapter;
import org.springframework.amqp.rabbit.listener.adapter.ReplyingMessageListener;

class SpringTest {
  private final TopicExchange exchange = new TopicExchange(Support.unique());
  private final String work = Support.unique();
  private final String dead = Support.unique();
  private CachingConnectionFactory factory;
  private RabbitAdmin admin;
  private RabbitTemplate template;
  private SimpleMessageListenerContainer container;

  /** Keys under "work" reach the work queue, whose dead letters reach the dead queue. */
  @BeforeEach
  void declare() {
    factory = new CachingConnectionFactory(Support.BROKER);
    admin = new RabbitAdmin(factory);
    template = new RabbitTemplate(factory);
    template.setExchange(exchange.getName());
    container = new SimpleMessageListenerContainer(factory);

    var workQueue =
        QueueBuilder.durable(work)
            .deadLetterExchange(exchange.getName())
            .deadLetterRoutingKey("dead")
            .build();
    var deadQueue = QueueBuilder.durable(dead).build();
    admin.declareExchange(exchange);
    admin.declareQueue(workQueue);
    admin.declareQueue(deadQueue);
    admin.declareBinding(BindingBuilder.bind(workQueue).to(exchange).with("work.#"));
    admin.declareBinding(BindingBuilder.bind(deadQueue).to(exchange).with("dead"));
  }

  @AfterEach
  void delete() {
    container.stop();
    template.stop();
    admin.deleteQueue(work);
    admin.deleteQueue(dead);
    admin.deleteExchange(exchange.getName());
    factory.destroy();
  }

  @Test
  void adminDeclaresPurgesAndDeletes() throws Exception {
    var anonymous = new AnonymousQueue();
    admin.declareQueue(anonymous);
    admin.declareBinding(BindingBuilder.bind(anonymous).to(exchange).with("#"));
    template.convertAndSend("work.new", "copied");
    assertEquals("copied", template.receiveAndConvert(anonymous.getName(), Support.PATIENCE));

    Support.eventually("the other copy", () -> admin.getQueueInfo(work).getMessageCount() == 1);
    assertEquals(1, admin.purgeQueue(work));
    assertNull(template.receive(work));
    assertTrue(admin.deleteQueue(work));
    assertNull(admin.getQueueInfo(work));
  }

  @Test
  void templateGetsAnswersOverDirectReplyTo() throws Exception {
    var addresses = new LinkedBlockingQueue<String>();
    container.setAfterReceivePostProcessors(
        request -> {
          addresses.add(request.getMessageProperties().getReplyTo());
          return request;
        });
    listen(new MessageListenerAdapter(new Shouter()));
    for (var word : List.of("one", "two", "three")) {
      assertEquals(word + "!", template.convertSendAndReceive("work.shout", word));
      // The template falls back to temporary queues if its probe for direct reply-to fails.
      var address = Support.next(addresses);
      assertTrue(address.startsWith("amq.rabbitmq.reply-to."), address);
    }
  }

  @Test
  void containerConsumesInOrderAndAcks() throws Exception {
    var bodies = new LinkedBlockingQueue<String>();
    listen(message -> bodies.add(text(message)));
    int count = 600; // over twice the container's prefetch
    for (int n = 0; n < count; n++) {
      template.convertAndSend("work", "job " + n);
    }
    for (int n = 0; n < count; n++) {
      assertEquals("job " + n, Support.next(bodies));
    }
    container.stop();
    factory.resetConnection();
    assertEquals(0, admin.getQueueInfo(work).getConsumerCount());
    assertNull(template.receive(work));
  }

  @Test
  void failureRequeuesAndRejectionReachesTheDeadLetterQueue() {
    listen(
        message -> {
          if (message.getMessageProperties().isRedelivered()) {
            throw new AmqpRejectAndDontRequeueException("expected: giving up");
          }
          throw new IllegalStateException("expected: first attempt");
        });
    template.convertAndSend("work.poison", "poison");

    var letter = template.receive(dead, Support.PATIENCE);
    assertNotNull(letter);
    assertEquals("poison", text(letter));
    assertEquals("dead", letter.getMessageProperties().getReceivedRoutingKey());
    var deaths = letter.getMessageProperties().getXDeathHeader();
    assertEquals(1, deaths.size());
    assertEquals("rejected", deaths.get(0).get("reason"));
    assertEquals(work, deaths.get(0).get("queue"));
    assertEquals(exchange.getName(), deaths.get(0).get("exchange"));
    assertEquals(List.of("work.poison"), deaths.get(0).get("routing-keys"));
    assertEquals(1L, deaths.get(0).get("count"));
  }

  @Test
  void confirmsAndReturnsAreCorrelated() throws Exception {
    factory.resetConnection();
    factory.setPublisherConfirmType(CachingConnectionFactory.ConfirmType.CORRELATED);
    factory.setPublisherReturns(true);
    template.setMandatory(true);
    var routed = new CorrelationData();
    var returned = new CorrelationData();
    template.convertAndSend(exchange.getName(), "work", "routed", routed);
    template.convertAndSend(exchange.getName(), "nowhere", "returned", returned);

    assertTrue(confirm(routed).ack());
    assertNull(routed.getReturned());
    assertTrue(confirm(returned).ack());
    assertEquals(312, returned.getReturned().getReplyCode());
    assertEquals("returned", text(returned.getReturned().getMessage()));
    assertEquals("routed", template.receiveAndConvert(work));

    // The broker closes the channel, which Spring reports as a nack.
    var refused = new CorrelationData();
    template.convertAndSend(Support.unique(), "work", "to a missing exchange", refused);
    assertFalse(confirm(refused).ack());
  }

  /** A class, since the adapter finds the method by reflection. */
  public static class Shouter implements ReplyingMessageListener<String, String> {
    @Override
    public String handleMessage(String word) {
      return word + "!";
    }
  }

  private void listen(MessageListener listener) {
    container.setQueueNames(work);
    container.setMessageListener(listener);
    container.start();
  }

  private static CorrelationData.Confirm confirm(CorrelationData sent) throws Exception {
    return sent.getFuture().get(Support.PATIENCE, MILLISECONDS);
  }

  private static String text(Message message) {
    return new String(message.getBody(), UTF_8);
  }
}
