package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"verdict/bench/command"
)

// The defaults of the Java consumer.
const (
	maxFetchBytes     = 50 << 20
	maxPartitionBytes = 1 << 20
	maxFetchWait      = 500 * time.Millisecond
)

// A consumer has one fetch in flight, with no session, and looks only at the headers of batches.
type consumer struct {
	conn    *conn
	topic   topic
	cursors map[int32]*cursor // of the partitions that it has yet to finish
	records int               // read so far
}

type cursor struct{ next, end int }

func newConsumer(t topic) (*consumer, error) {
	c, err := dial(t.addr)
	return &consumer{conn: c, topic: t, cursors: map[int32]*cursor{}}, err
}

// readBack shares the partitions out as a group would, and reads from each the records written to it.
func readBack(consumers []*consumer, written []int) error {
	for partition, end := range written {
		consumers[partition%len(consumers)].cursors[int32(partition)] = &cursor{end: end}
	}
	return command.Blame("fetch", together(consumers, (*consumer).drain))
}

func (c *consumer) drain() error {
	for progressAt := time.Now(); len(c.cursors) > 0; {
		before := c.records
		if err := c.fetch(maxFetchWait); err != nil {
			return err
		}
		if c.records > before {
			progressAt = time.Now()
		} else if time.Since(progressAt) > patience {
			return fmt.Errorf("%d partitions hold back their records", len(c.cursors))
		}
	}
	return nil
}

func (c *consumer) request(wait time.Duration) []byte {
	from := kmsg.FetchRequestTopic{Topic: c.topic.name}
	for _, partition := range slices.Sorted(maps.Keys(c.cursors)) {
		wanted := kmsg.NewFetchRequestTopicPartition()
		wanted.Partition = partition
		wanted.FetchOffset = int64(c.cursors[partition].next)
		wanted.PartitionMaxBytes = maxPartitionBytes
		from.Partitions = append(from.Partitions, wanted)
	}
	request := kmsg.NewPtrFetchRequest()
	request.MaxWaitMillis = int32(wait.Milliseconds())
	request.MinBytes, request.MaxBytes = 1, maxFetchBytes
	request.Topics = append(request.Topics, from)
	return encode(request)
}

func (c *consumer) fetch(wait time.Duration) error {
	if err := c.conn.send(c.request(wait)); err != nil {
		return err
	}
	s := c.conn.open()
	s.int32() // throttle time
	s.fail(refusal(s.int16(), nil))
	s.int32() // session
	for topics := s.length(); topics > 0 && s.err == nil; topics-- {
		s.skip(s.length()) // name
		for partitions := s.length(); partitions > 0 && s.err == nil; partitions-- {
			partition := s.int32()
			if err := c.readPartition(s, partition); err != nil {
				s.fail(fmt.Errorf("partition %d: %w", partition, err))
			}
		}
		s.skipTags()
	}
	s.skip(s.left)
	return s.err
}

func (c *consumer) readPartition(s *stream, partition int32) error {
	if err := refusal(s.int16(), nil); err != nil {
		return err
	}
	at := c.cursors[partition]
	if at == nil {
		return errors.New("it was not asked for")
	}
	if end := int(s.int64()); end != at.end {
		return fmt.Errorf("%d records were written, but it ends at %d", at.end, end)
	}
	s.int64() // last stable offset
	s.int64() // start offset
	if s.length() != 0 {
		return errors.New("it has aborted transactions")
	}
	s.int32() // preferred replica

	// The broker may cut the last batch short.
	left := s.length()
	for left >= batchHeaderBytes && s.err == nil {
		header := batch(s.take(batchHeaderBytes))
		left -= batchHeaderBytes
		rest := header.size() - batchHeaderBytes
		if rest > left {
			break
		}
		if header.baseOffset() != at.next || at.next+header.count() > at.end {
			return fmt.Errorf("at offset %d of %d, got %d records from %d",
				at.next, at.end, header.count(), header.baseOffset())
		}
		at.next += header.count()
		c.records += header.count()
		s.skip(rest)
		left -= rest
	}
	s.skip(left)
	s.skipTags()
	if at.next == at.end {
		delete(c.cursors, partition)
	}
	return nil
}
