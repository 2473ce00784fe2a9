package main

import (
	"fmt"
	"sync/atomic"
	"syscall"
	"time"

	"verdict/bench/clock"
	"verdict/bench/command"
	"verdict/bench/process"
	"verdict/bench/report"
)

const (
	mib          = 1 << 20
	mibPerSecond = "MiB/s"
)

// A phase is the writing or the reading of a topic.
type phase struct {
	records              int
	elapsed              time.Duration
	brokerCPU, clientCPU time.Duration
}

// throughput fills a topic as fast as the broker confirms, and then reads it from the start.
func throughput(t topic, o options) ([]report.Figure, error) {
	broker := process.ID(o.pid)
	peak := broker.WatchMemory()
	written, produced, err := produce(t, o, broker)
	if err != nil {
		return nil, command.Blame("produce", err)
	}
	fetched, err := fetch(t, o, broker, written)
	if err != nil {
		return nil, err
	}

	var figures []report.Figure
	add := func(table, unit string, value float64) {
		name := fmt.Sprintf("%d B x %d, batches of %d KiB", o.size, o.partitions, o.batchBytes>>10)
		figures = append(figures, report.Figure{Table: table, Name: name, Unit: unit, Value: value})
	}
	add("Produce", report.PerSecond, produced.rate())
	add(produceBandwidth, mibPerSecond, produced.rate()*float64(o.size)/mib)
	add("Fetch", report.PerSecond, fetched.rate())
	if o.pid != 0 {
		add("Broker CPU to produce", "ns/message", produced.cost())
		add("Broker CPU to fetch", "ns/message", fetched.cost())
		add("Broker CPU to produce and fetch", "ns/message", produced.cost()+fetched.cost())
		memory := peak()
		add("Peak anonymous memory", "MiB", float64(memory.AnonymousKiB)/1024)
		add("Peak resident memory", "MiB", float64(memory.ResidentKiB)/1024)
	}
	// Near a whole core, it is the client that was measured.
	add("Client CPU to produce", "% of a core", 100*float64(produced.clientCPU)/float64(produced.elapsed))
	add("Client CPU to fetch", "% of a core", 100*float64(fetched.clientCPU)/float64(fetched.elapsed))
	return figures, nil
}

func (p phase) rate() float64 { return float64(p.records) / p.elapsed.Seconds() }

func (p phase) cost() float64 { return float64(p.brokerCPU) / float64(p.records) }

// timed runs work, and then waits for the disk. The wait is not timed, but the CPU that the broker
// uses during it counts, as work put off is still work.
func timed(broker process.ID, work func() error) (p phase, err error) {
	brokerBefore, err := broker.CPU()
	if err != nil {
		return p, err
	}
	start, clientBefore := clock.Now(), process.OwnCPU()
	if err := work(); err != nil {
		return p, err
	}
	p.elapsed, p.clientCPU = clock.Now()-start, process.OwnCPU()-clientBefore
	syscall.Sync()
	brokerAfter, err := broker.CPU()
	p.brokerCPU = brokerAfter - brokerBefore
	return p, err
}

// produce also returns how many records each partition holds.
func produce(t topic, o options, broker process.ID) (written []int, p phase, err error) {
	floods := make([]*flood, o.connections)
	for i := range floods {
		if floods[i], err = newFlood(t, o); err != nil {
			return nil, p, err
		}
		defer floods[i].conn.socket.Close()
	}
	tally := func() (byPartition []int, total int) {
		byPartition = make([]int, t.partitions)
		for _, f := range floods {
			for partition, records := range f.written {
				byPartition[partition] += records
				total += records
			}
		}
		return byPartition, total
	}
	if err := together(floods, (*flood).touchPartitions); err != nil {
		return nil, p, err
	}
	_, before := tally()
	syscall.Sync()

	p, err = timed(broker, func() error {
		var sent atomic.Int64
		end := clock.Now() + o.duration
		more := func(bytes int) bool {
			return clock.Now() < end && sent.Add(int64(bytes)) <= int64(o.limit)*mib
		}
		return together(floods, func(f *flood) error { return f.run(more) })
	})
	written, after := tally()
	p.records = after - before
	return written, p, err
}

// fetch reads the topic several times if it is small, since CPU time comes in ticks of 10 ms.
func fetch(t topic, o options, broker process.ID, written []int) (p phase, err error) {
	consumers := make([]*consumer, min(o.connections, t.partitions))
	for i := range consumers {
		if consumers[i], err = newConsumer(t); err != nil {
			return p, err
		}
		defer consumers[i].conn.socket.Close()
	}
	p, err = timed(broker, func() error {
		for end := clock.Now() + o.fetchTime; ; {
			if err := readBack(consumers, written); err != nil || clock.Now() >= end {
				return err
			}
		}
	})
	for _, c := range consumers {
		p.records += c.records
	}
	return p, err
}
