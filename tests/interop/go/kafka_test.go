// franz-go: records there and back, codecs, a broker that is killed, and Verdict's refusal of
// transactions.
package interop

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

func patiently(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return ctx
}

func unique() string { return fmt.Sprintf("interop-go-%x", rand.Uint64()) }

func newClient(t *testing.T, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(os.Getenv("KAFKA_BOOTSTRAP")))...)
	check(t, err)
	t.Cleanup(client.Close)
	return client
}

func newTopic(t *testing.T, partitions int32) string {
	t.Helper()
	topic, admin := unique(), kadm.NewClient(newClient(t))
	_, err := admin.CreateTopic(patiently(t), partitions, -1, nil, topic)
	check(t, err)
	// Apache Kafka leads a partition a moment after it creates it.
	eventually(t, "the topic", func() bool {
		ends, err := admin.ListEndOffsets(patiently(t), topic)
		return err == nil && ends.Error() == nil && len(ends[topic]) == int(partitions)
	})
	return topic
}

// All that the topic holds, by partition.
func readTopic(t *testing.T, topic string) map[int32][]*kgo.Record {
	t.Helper()
	client, ctx := newClient(t, kgo.ConsumeTopics(topic)), patiently(t)
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, topic)
	check(t, errors.Join(err, ends.Error()))
	records := map[int32][]*kgo.Record{}
	for partition, end := range ends[topic] {
		for int64(len(records[partition])) < end.Offset {
			fetches := client.PollFetches(ctx)
			check(t, fetches.Err())
			for got := range fetches.RecordsAll() {
				records[got.Partition] = append(records[got.Partition], got)
			}
		}
	}
	return records
}

// Tells nil from empty.
func show(record *kgo.Record) string {
	return fmt.Sprintf("%#v %#v %#v at %d",
		record.Key, record.Value, append([]kgo.RecordHeader{}, record.Headers...),
		record.Timestamp.UnixMilli())
}

func TestKafkaKeysHeadersNullsTimesAndChosenPartitionsComeBack(t *testing.T) {
	topic := newTopic(t, 4)
	sent := []*kgo.Record{
		{Partition: 0, Value: []byte("no key")},
		{Partition: 1, Key: []byte{0, 255}, Value: []byte{255, 0}, Headers: []kgo.RecordHeader{
			{Key: "a", Value: []byte("1")}, {Key: "null"}, {Key: "a", Value: []byte{}},
		}},
		{Partition: 2, Key: []byte("null value")},
		{Partition: 3, Key: []byte{}, Value: []byte{}},
	}
	producer := newClient(t,
		kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	check(t, producer.ProduceSync(patiently(t), sent...).FirstErr())
	received := readTopic(t, topic)
	for partition, record := range sent {
		equal(t, "records", len(received[int32(partition)]), 1)
		equal(t, "record", show(received[int32(partition)][0]), show(record))
	}
}

func TestKafkaCompressedRecordsComeBackFromATopicMadeOnFirstUse(t *testing.T) {
	for number, codec := range map[uint8]kgo.CompressionCodec{
		1: kgo.GzipCompression(), 2: kgo.SnappyCompression(),
		3: kgo.Lz4Compression(), 4: kgo.ZstdCompression(),
	} {
		topic := unique()
		var sent []*kgo.Record
		for index := range 100 {
			sent = append(sent, &kgo.Record{Topic: topic, Value: bytes.Repeat([]byte{byte(index)}, 400)})
		}
		producer := newClient(t, kgo.AllowAutoTopicCreation(), kgo.ProducerBatchCompression(codec))
		check(t, producer.ProduceSync(patiently(t), sent...).FirstErr())
		received := readTopic(t, topic)[0]
		equal(t, "records", len(received), len(sent))
		for index, got := range received {
			equal(t, "record", show(got), show(sent[index]))
			equal(t, "codec", got.Attrs.CompressionType(), number)
		}
	}
}

func TestKafkaAnIdempotentProducerNeitherLosesNorRepeatsWhenTheBrokerIsKilled(t *testing.T) {
	topic := newTopic(t, 1)
	producer := newClient(t, kgo.DefaultProduceTopic(topic))
	outcome, sent := kgo.AbortingFirstErrPromise(producer), 0
	send := func(count int) {
		for range count {
			producer.Produce(t.Context(), kgo.StringRecord(strconv.Itoa(sent)), outcome.Promise())
			sent++
			time.Sleep(time.Millisecond)
		}
	}
	send(500)
	crash, restarted := exec.Command(os.Getenv("BROKER_CONTROL"), "crash"), make(chan error, 1)
	crash.Stderr = os.Stderr
	go func() { restarted <- crash.Run() }()
	for len(restarted) == 0 {
		send(1)
	}
	check(t, <-restarted)
	send(500)
	check(t, producer.Flush(patiently(t)))
	check(t, outcome.Err())

	received := readTopic(t, topic)[0]
	for number, got := range received {
		equal(t, "record", string(got.Value), strconv.Itoa(number))
	}
	equal(t, "records", len(received), sent)
}

func TestRefusalOfTransactionsComesWithinSeconds(t *testing.T) {
	producer, began := newClient(t, kgo.TransactionalID(unique())), time.Now()
	// This is franz-go's initTransactions. BeginTransaction calls it too, but with no deadline.
	_, _, err := producer.ProducerID(patiently(t))
	if took := time.Since(began); err == nil || kerr.IsRetriable(err) || took > 5*time.Second {
		t.Fatalf("got error %v after %v", err, took)
	}
}
