package main

import (
	"fmt"
	"os"
	"time"

	"verdict/bench/command"
)

// A session is a fresh durable queue with one publisher and one consumer, a connection each.
type session struct {
	addr, queue string
	publisher   *publisher
	consumer    *consumer
}

func openSession(o options) (*session, error) {
	s := &session{addr: o.addr, queue: fmt.Sprintf("bench-%d", os.Getpid())}
	out, err := dial(o.addr)
	if err != nil {
		return nil, err
	}
	in, err := dial(o.addr)
	if err != nil {
		return nil, err
	}
	const durable = 1 << 1
	declare := fields{}.short(0).shortstr(s.queue).octet(durable)
	if o.queueType == "" {
		declare = declare.emptyTable()
	} else {
		declare = declare.table("x-queue-type", o.queueType)
	}
	if err := out.call(queueDeclare, declare); err != nil {
		return nil, err
	}
	if s.publisher, err = newPublisher(out, s.queue, o.size); err != nil {
		return nil, err
	}
	s.consumer, err = newConsumer(in, s.queue, o.size)
	return s, err
}

// run calls publish, waits until all that it sent is confirmed and consumed, and deletes the
// queue. The slices, which may be nil, get the times at which each message was.
func (s *session) run(publish func() error, confirmedAt, consumedAt []time.Duration) error {
	err := s.transfer(publish, confirmedAt, consumedAt)
	s.publisher.conn.socket.Close()
	s.consumer.conn.socket.Close()
	left, deleteErr := s.deleteQueue()
	switch {
	case err != nil:
		return err
	case left != 0:
		return fmt.Errorf("%d messages were left in the queue", left)
	}
	return deleteErr
}

func (s *session) transfer(publish func() error, confirmedAt, consumedAt []time.Duration) error {
	done := make(chan error, 3)
	go func() {
		done <- command.Blame("confirms", s.publisher.readConfirms(confirmedAt))
		close(s.publisher.progress)
	}()
	go func() { done <- command.Blame("consumer", s.consumer.consume(consumedAt)) }()
	go func() {
		err := publish()
		if err == nil {
			err = s.publisher.finish()
		}
		done <- command.Blame("publisher", err)
	}()
	for range cap(done) {
		if err := <-done; err != nil {
			return err
		}
	}
	if err := s.consumer.conn.close(); err != nil {
		return command.Blame("consumer", err)
	}
	return command.Blame("publisher", s.publisher.conn.close())
}

// deleteQueue has a connection of its own, because a failed run leaves the others unusable.
func (s *session) deleteQueue() (messages uint32, err error) {
	c, err := dial(s.addr)
	if err != nil {
		return 0, err
	}
	c.send(queueDelete, fields{}.short(0).shortstr(s.queue).octet(0))
	reply, err := c.expect(queueDelete+1, 4)
	if err != nil {
		return 0, err
	}
	messages = be.Uint32(reply)
	return messages, c.close()
}
