// amqp091-go: confirms, qos, a work queue, and what a closing connection leaves unacked.
package interop

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

func connect(t *testing.T) (*amqp.Connection, *amqp.Channel) {
	t.Helper()
	connection, err := amqp.Dial(os.Getenv("AMQP_URL"))
	check(t, err)
	t.Cleanup(func() { connection.Close() })
	channel, err := connection.Channel()
	check(t, err)
	return connection, channel
}

// A durable queue, with a confirming channel on a connection of its own.
type queue struct {
	t       *testing.T
	channel *amqp.Channel
	name    string
}

func declare(t *testing.T) queue {
	t.Helper()
	_, channel := connect(t)
	name := fmt.Sprintf("interop-go-%x", rand.Uint64())
	_, err := channel.QueueDeclare(name, true, false, false, false, nil)
	check(t, err)
	t.Cleanup(func() { channel.QueueDelete(name, false, false, false) })
	check(t, channel.Confirm(false))
	return queue{t, channel, name}
}

// fill publishes the numbers from 0 to count-1, and only then waits for their confirms.
func (q queue) fill(count int) {
	q.t.Helper()
	var pending []*amqp.DeferredConfirmation
	for n := range count {
		message := amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte(strconv.Itoa(n))}
		confirm, err := q.channel.PublishWithDeferredConfirm("", q.name, true, false, message)
		check(q.t, err)
		pending = append(pending, confirm)
	}
	for _, confirm := range pending {
		equal(q.t, "confirmed", confirm.Wait(), true)
	}
}

// await waits until the queue has these numbers of ready messages and of consumers.
func (q queue) await(messages, consumers int) {
	q.t.Helper()
	want := amqp.Queue{Name: q.name, Messages: messages, Consumers: consumers}
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		got, err := q.channel.QueueDeclarePassive(q.name, true, false, false, false, nil)
		check(q.t, err)
		if got == want {
			return
		}
		if time.Since(start) > patience {
			q.t.Fatalf("got %+v, want %+v", got, want)
		}
	}
}

// consume starts a consumer on a new connection.
func (q queue) consume(prefetch int) (*amqp.Connection, <-chan amqp.Delivery) {
	q.t.Helper()
	connection, channel := connect(q.t)
	check(q.t, channel.Qos(prefetch, 0, false))
	deliveries, err := channel.Consume(q.name, "", false, false, false, false, nil)
	check(q.t, err)
	return connection, deliveries
}

func expect(t *testing.T, from <-chan amqp.Delivery, number int, redelivered bool) amqp.Delivery {
	t.Helper()
	delivery := next(t, from)
	equal(t, "body", string(delivery.Body), strconv.Itoa(number))
	equal(t, "redelivered", delivery.Redelivered, redelivered)
	return delivery
}

func TestAmqpEveryPublishIsConfirmed(t *testing.T) {
	const count = 1000
	q := declare(t)
	confirms := q.channel.NotifyPublish(make(chan amqp.Confirmation, count))
	q.fill(count)
	for n := range uint64(count) {
		equal(t, "confirm", next(t, confirms), amqp.Confirmation{DeliveryTag: n + 1, Ack: true})
	}
	q.await(count, 0)
}

func TestAmqpQosFreesOneSlotForEachAck(t *testing.T) {
	q := declare(t)
	q.fill(10)
	_, deliveries := q.consume(3)
	first := expect(t, deliveries, 0, false)
	expect(t, deliveries, 1, false)
	expect(t, deliveries, 2, false)
	q.await(7, 1)
	check(t, first.Ack(false))
	fourth := expect(t, deliveries, 3, false)
	q.await(6, 1)
	check(t, fourth.Ack(true))
	q.await(3, 1)
}

func TestAmqpWorkQueueGivesEachJobToOneFreeConsumer(t *testing.T) {
	const count = 100
	q := declare(t)
	slowConnection, slow := q.consume(1)
	fastConnection, fast := q.consume(1)
	q.fill(count)

	// While one consumer sits on its job, the other gets all the rest.
	held := next(t, slow)
	done := map[string]bool{string(held.Body): true}
	for range count - 1 {
		job := next(t, fast)
		done[string(job.Body)] = true
		check(t, job.Ack(false))
	}
	check(t, held.Ack(false))
	equal(t, "distinct jobs", len(done), count)

	check(t, slowConnection.Close())
	check(t, fastConnection.Close())
	q.await(0, 0)
}

func TestAmqpUnackedMessagesReturnInPlaceWhenTheConnectionCloses(t *testing.T) {
	q := declare(t)
	q.fill(6)
	connection, deliveries := q.consume(3)
	expect(t, deliveries, 0, false)
	check(t, expect(t, deliveries, 1, false).Ack(false))
	expect(t, deliveries, 2, false)
	expect(t, deliveries, 3, false)
	check(t, connection.Close())
	q.await(5, 0)

	_, deliveries = q.consume(0)
	for _, number := range []int{0, 2, 3, 4, 5} {
		expect(t, deliveries, number, number <= 3)
	}
}
