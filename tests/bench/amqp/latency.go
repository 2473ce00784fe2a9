package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"verdict/bench/clock"
	"verdict/bench/report"
)

// latency publishes on a fixed schedule. Every delay is measured from the time at which the
// message was due, so a stall counts against all the messages that it holds up.
func latency(s *session, o options) ([]report.Figure, error) {
	interval := time.Second / time.Duration(o.rate)
	skipped := int(o.warmUp / interval)
	count := skipped + int(o.duration/interval)
	if count == skipped {
		return nil, errors.New("no message is due in so short a time")
	}
	sentAt := make([]time.Duration, count)
	confirmedAt := make([]time.Duration, count)
	consumedAt := make([]time.Duration, count)

	var start time.Duration
	due := func(n int) time.Duration { return start + time.Duration(n)*interval }
	publish := func() error {
		if err := clock.SharpenSleeps(); err != nil {
			return err
		}
		start = clock.Now()
		for next := 0; next < count; {
			clock.SleepUntil(due(next))
			woke := clock.Now()
			overdue := min(int((woke-start)/interval)+1, count) - next
			if err := s.publisher.publish(uint64(overdue)); err != nil {
				return err
			}
			for sent := int(s.publisher.sent.Load()); next < sent; next++ {
				sentAt[next] = woke
			}
		}
		return nil
	}
	if err := s.run(publish, confirmedAt, consumedAt); err != nil {
		return nil, err
	}

	summarise := func(what string, times []time.Duration, percentiles ...float64) []report.Figure {
		for n := range times {
			times[n] -= due(n)
		}
		return report.Percentiles(fmt.Sprintf("%s at %d/s", what, o.rate), times[skipped:], percentiles...)
	}
	return slices.Concat(
		summarise("Delivery latency", consumedAt, 50, 99, 99.9),
		summarise("Confirm latency", confirmedAt, 50, 99),
		// How late the benchmark itself was. The latencies include it.
		summarise(report.PacingError, sentAt, 50, 99),
	), nil
}
