package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"verdict/bench/clock"
	"verdict/bench/report"
)

// latency produces on a fixed schedule, as one producer that does not linger: whatever is due when
// the window has room leaves in one batch, for the next partition. Every delay is measured from the
// time at which the message was due, so a stall counts against all the messages that it holds up.
func latency(t topic, o options) ([]report.Figure, error) {
	interval := time.Second / time.Duration(o.rate)
	skipped := int(o.warmUp / interval)
	count := skipped + int(o.duration/interval)
	if count == skipped {
		return nil, errors.New("no message is due in so short a time")
	}
	p, err := newProducer(t)
	if err != nil {
		return nil, err
	}
	defer p.conn.socket.Close()
	if err := clock.SharpenSleeps(); err != nil {
		return nil, err
	}

	start := clock.Now()
	due := func(n int) time.Duration { return start + time.Duration(n)*interval }
	window := make(chan struct{}, maxInFlight)
	inFlight := make(chan int, maxInFlight) // the records in each request
	failed := make(chan error, 1)
	delays := make([]time.Duration, 0, count)
	go func() {
		defer close(failed)
		for len(delays) < count {
			records := <-inFlight
			if err := p.confirm(1); err != nil {
				failed <- err
				return
			}
			confirmedAt := clock.Now()
			for range records {
				delays = append(delays, confirmedAt-due(len(delays)))
			}
			<-window
		}
	}()

	written := make([]int, t.partitions)
	var overslept []time.Duration
	for next, partition := 0, 0; next < count; partition = (partition + 1) % t.partitions {
		select {
		case window <- struct{}{}:
		case err := <-failed:
			return nil, err
		}
		ready := max(due(next), clock.Now())
		clock.SleepUntil(ready)
		woke := clock.Now()
		overslept = append(overslept, woke-ready)
		overdue := min(int((woke-start)/interval)+1, count) - next
		b := newBatch(p.identity, written[partition], o.size, overdue, o.batchBytes)
		inFlight <- b.count()
		if err := p.conn.send(p.request(partition, b)); err != nil {
			return nil, err
		}
		written[partition] += b.count()
		next += b.count()
	}
	if err := <-failed; err != nil {
		return nil, err
	}

	c, err := newConsumer(t)
	if err != nil {
		return nil, err
	}
	defer c.conn.socket.Close()
	figures := slices.Concat(
		report.Percentiles(fmt.Sprintf("%d B x %d", o.size, o.partitions), delays[skipped:], 50, 99),
		// How late the benchmark itself was. The latencies include it.
		report.Percentiles(report.PacingError, overslept, 50, 99),
	)
	for i := range figures {
		figures[i].Table = fmt.Sprintf("Produce latency at %d/s", o.rate)
	}
	return figures, readBack([]*consumer{c}, written)
}
