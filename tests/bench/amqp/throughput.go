package main

import (
	"fmt"
	"sync/atomic"
	"time"

	"verdict/bench/clock"
	"verdict/bench/report"
)

// throughput publishes as fast as the window allows, and counts the messages that are both
// confirmed and consumed. A backlog is drained and checked afterwards, but earns nothing.
func throughput(s *session, o options) ([]report.Figure, error) {
	completed := func() (uint64, time.Duration) {
		return min(s.publisher.confirmed.Load(), s.consumer.consumed.Load()), clock.Now()
	}
	var stop atomic.Bool
	rate := make(chan float64, 1)
	go func() {
		time.Sleep(o.warmUp)
		before, start := completed()
		time.Sleep(o.duration)
		after, end := completed()
		stop.Store(true)
		rate <- float64(after-before) / (end - start).Seconds()
	}()
	publish := func() (err error) {
		for err == nil && !stop.Load() {
			err = s.publisher.publish(maxUnconfirmed)
		}
		return err
	}
	if err := s.run(publish, nil, nil); err != nil {
		return nil, err
	}
	name := fmt.Sprintf("Throughput at %d B", o.size)
	return []report.Figure{{Name: name, Unit: report.PerSecond, Value: <-rate}}, nil
}
