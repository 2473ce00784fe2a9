package main

import (
	"bytes"
	"math"
)

// A flood is a producer that always has a full batch ready for every partition. It sends the same
// few requests in turn, and changes only their sequences and checksums.
type flood struct {
	*producer
	requests  []prebuilt
	sequencer *sequencer
	sent      int   // requests
	written   []int // records, by partition
}

type prebuilt struct {
	frame   []byte
	first   int     // partition
	batches []batch // within frame
}

func newFlood(t topic, o options) (*flood, error) {
	p, err := newProducer(t)
	if err != nil {
		return nil, err
	}
	batches := make([]batch, t.partitions)
	for i := range batches {
		batches[i] = newBatch(p.identity, 0, o.size, math.MaxInt, o.batchBytes)
	}
	f := &flood{producer: p, sequencer: newSequencer(batches[0]), written: make([]int, t.partitions)}
	each := max(maxRequestBytes/len(batches[0]), 1)
	for first := 0; first < t.partitions; first += each {
		some := batches[first:min(first+each, t.partitions)]
		frame := p.request(first, some...)
		rest := frame
		for i, b := range some {
			rest = rest[bytes.Index(rest, b):]
			some[i], rest = rest[:len(b)], rest[len(b):]
		}
		f.requests = append(f.requests, prebuilt{frame, first, some})
	}
	return f, nil
}

// run keeps the window full as long as more, which is told the size of the next request, agrees.
// It returns when all that it sent is confirmed.
func (f *flood) run(more func(bytes int) bool) error {
	for confirmed, going := f.sent, true; ; confirmed++ {
		for going && f.sent-confirmed < maxInFlight {
			next := f.requests[f.sent%len(f.requests)]
			if going = more(len(next.frame)); going {
				if err := f.send(next); err != nil {
					return err
				}
			}
		}
		if confirmed == f.sent {
			return nil
		}
		if err := f.confirm(len(f.requests[confirmed%len(f.requests)].batches)); err != nil {
			return err
		}
	}
}

func (f *flood) send(request prebuilt) error {
	err := f.conn.send(request.frame)
	f.sent++
	for i, b := range request.batches {
		f.written[request.first+i] += b.count()
		f.sequencer.advance(b)
	}
	return err
}

// touchPartitions writes to each once, so that what a broker sets up on first use is not measured.
func (f *flood) touchPartitions() error {
	return f.run(func(int) bool { return f.sent < len(f.requests) })
}
