package main

import (
	"bytes"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

const (
	maxUnconfirmed = 1000
	// Small enough that the broker starts on a window while the rest of it is being written.
	maxWriteSize = 64 << 10
)

// A publisher sends on one goroutine and reads confirms on another.
type publisher struct {
	conn    *conn
	batch   []byte // copies of one encoded publish, of which only the stamps change
	stride  int    // the length of each copy
	stampAt int    // where its stamp lies

	sent      atomic.Uint64
	total     atomic.Uint64 // 0 until the last message is on its way
	confirmed atomic.Uint64 // the messages below this number are all confirmed
	progress  chan struct{} // signalled when confirmed grows, closed when it no longer can
}

func newPublisher(c *conn, queue string, size int) (*publisher, error) {
	one := publishFrames(queue, blankBody(size))
	return &publisher{
		conn:     c,
		batch:    bytes.Repeat(one, maxWriteSize/len(one)),
		stride:   len(one),
		stampAt:  len(one) - 1 - size,
		progress: make(chan struct{}, 1),
	}, c.call(confirmSelect, fields{}.octet(0))
}

// publish waits for room in the window, then sends between 1 and limit messages in one write.
func (p *publisher) publish(limit uint64) error { return p.write(limit, 0) }

// finish sends the message that ends the run.
func (p *publisher) finish() error {
	p.total.Store(p.sent.Load() + 1)
	return p.write(1, lastFlag)
}

func (p *publisher) write(limit, flags uint64) error {
	first := p.sent.Load()
	for first-p.confirmed.Load() == maxUnconfirmed {
		if _, open := <-p.progress; !open {
			return errors.New("confirms stopped")
		}
	}
	room := maxUnconfirmed - (first - p.confirmed.Load())
	count := int(min(limit, room, uint64(len(p.batch)/p.stride)))
	for i := range count {
		be.PutUint64(p.batch[i*p.stride+p.stampAt:], (first+uint64(i))|flags)
	}
	p.sent.Add(uint64(count))
	return p.conn.write(p.batch[:count*p.stride])
}

// readConfirms returns when the last message and all before it are confirmed. Confirms may come
// in any order, singly or in ranges. If times is not empty, it gets the time of each.
func (p *publisher) readConfirms(times []time.Duration) error {
	var ahead [maxUnconfirmed]bool // confirmed before an earlier message was
	for next := uint64(0); next == 0 || next != p.total.Load(); {
		args, err := p.conn.expect(basicAck, 9)
		if err != nil {
			return fmt.Errorf("after %d confirms: %w", next, err)
		}
		// Tags count from 1.
		last, multiple := be.Uint64(args)-1, args[8]&1 != 0
		if last < next || last >= p.sent.Load() || !multiple && ahead[last%maxUnconfirmed] {
			return fmt.Errorf("a confirm for tag %d, which is not outstanding", last+1)
		}
		first := last
		if multiple {
			first = next
		}
		for n := first; n <= last; n++ {
			if n < uint64(len(times)) && !ahead[n%maxUnconfirmed] {
				times[n] = p.conn.readAt
			}
			ahead[n%maxUnconfirmed] = true
		}
		for ; ahead[next%maxUnconfirmed]; next++ {
			ahead[next%maxUnconfirmed] = false
		}
		p.confirmed.Store(next)
		select {
		case p.progress <- struct{}{}:
		default:
		}
	}
	return nil
}
