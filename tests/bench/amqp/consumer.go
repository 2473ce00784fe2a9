package main

import (
	"bytes"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

const (
	prefetch    = 1000
	consumerTag = "bench"
)

// A consumer checks each message and acks it with a basic.ack of its own.
type consumer struct {
	conn     *conn
	filler   []byte
	body     []byte // where a body that comes in several frames is put together
	consumed atomic.Uint64
}

func newConsumer(c *conn, queue string, size int) (*consumer, error) {
	if err := c.call(basicQos, fields{}.long(0).short(prefetch).octet(0)); err != nil {
		return nil, err
	}
	err := c.call(basicConsume, fields{}.short(0).shortstr(queue).shortstr(consumerTag).octet(0).emptyTable())
	return &consumer{conn: c, filler: blankBody(size)[stampSize:]}, err
}

// consume returns after the last message, or at the first that is out of order, repeated or
// damaged. If times is not empty, it gets the time at which each arrived.
func (c *consumer) consume(times []time.Duration) error {
	ack := methodFrame(basicAck, fields{}.longlong(0).octet(0))
	for next := uint64(0); ; next++ {
		tag, body, err := c.delivery()
		if err != nil {
			return fmt.Errorf("after %d messages: %w", next, err)
		}
		stamp := be.Uint64(body)
		if got := stamp &^ lastFlag; got != next {
			return fmt.Errorf("expected message %d, got %d", next, got)
		}
		if !bytes.Equal(body[stampSize:], c.filler) {
			return fmt.Errorf("message %d is damaged", next)
		}
		if next < uint64(len(times)) {
			times[next] = c.conn.readAt
		}
		be.PutUint64(ack[framePrefix+4:], tag)
		c.conn.pending = append(c.conn.pending, ack...)
		c.consumed.Store(next + 1)
		if stamp&lastFlag != 0 {
			// A delivery in place of the reply is one too many.
			return c.conn.call(basicCancel, fields{}.shortstr(consumerTag).octet(0))
		}
	}
}

func (c *consumer) delivery() (tag uint64, body []byte, err error) {
	const tagAt = 1 + len(consumerTag)
	args, err := c.conn.expect(basicDeliver, tagAt+8)
	if err != nil {
		return 0, nil, err
	}
	tag = be.Uint64(args[tagAt:])

	header, err := c.conn.frame(frameHeader)
	if err != nil {
		return 0, nil, err
	}
	size := stampSize + len(c.filler)
	if len(header) < 12 || be.Uint64(header[4:]) != uint64(size) {
		return 0, nil, errors.New("a content header gives the wrong body size")
	}

	for c.body = c.body[:0]; len(c.body) < size; {
		part, err := c.conn.frame(frameBody)
		if err != nil || len(c.body) == 0 && len(part) == size {
			return tag, part, err
		}
		c.body = append(c.body, part...)
	}
	return tag, c.body, nil
}
