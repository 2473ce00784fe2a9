package main

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"verdict/bench/command"
)

// The defaults of the Java producer.
const (
	maxRequestBytes = 1 << 20
	maxInFlight     = 5
	acksAll         = -1
)

type identity struct {
	id    int64
	epoch int16
}

// A producer is an idempotent one, with a connection of its own.
type producer struct {
	conn     *conn
	topic    topic
	identity identity
	response kmsg.ProduceResponse
}

func newProducer(t topic) (*producer, error) {
	c, err := dial(t.addr)
	if err != nil {
		return nil, err
	}
	var granted kmsg.InitProducerIDResponse
	err = whileStarting(func() error {
		if err := c.call(kmsg.NewPtrInitProducerIDRequest(), &granted); err != nil {
			return err
		}
		return refusal(granted.ErrorCode, nil)
	})
	p := &producer{conn: c, topic: t, identity: identity{granted.ProducerID, granted.ProducerEpoch}}
	return p, command.Blame("getting a producer id", err)
}

// request encodes a batch for each of the partitions that count up from first.
func (p *producer) request(first int, batches ...batch) []byte {
	to := kmsg.ProduceRequestTopic{Topic: p.topic.name}
	for i, b := range batches {
		to.Partitions = append(to.Partitions, kmsg.ProduceRequestTopicPartition{Partition: int32(first + i), Records: b})
	}
	return encode(&kmsg.ProduceRequest{
		Acks:          acksAll,
		TimeoutMillis: int32(patience.Milliseconds()),
		Topics:        []kmsg.ProduceRequestTopic{to},
	})
}

// confirm reads the answer to the oldest request in flight, which held that many batches.
func (p *producer) confirm(batches int) error {
	if err := p.conn.receive(&p.response); err != nil {
		return err
	}
	if len(p.response.Topics) != 1 || len(p.response.Topics[0].Partitions) != batches {
		return errors.New("a response does not answer each batch once")
	}
	for _, answer := range p.response.Topics[0].Partitions {
		if err := refusal(answer.ErrorCode, answer.ErrorMessage); err != nil {
			return fmt.Errorf("partition %d: %w", answer.Partition, err)
		}
	}
	return nil
}
