package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"

	"verdict/bench/clock"
	"verdict/bench/report"
)

const partitions = 4

// A drain is a backlog, and the handler that works through it.
type drain struct {
	title, plugin string
	messages      int
	line          func(to []byte, n int) []byte
	// The handler's deploy request, less its code and topic.
	options object
}

// run times the handler from a replay of the whole topic until its last verdict is synced.
func (d drain) run(b bench) ([]report.Figure, error) {
	code, err := b.code(d.plugin)
	d.options["wasm_base64"], d.options["topics"], d.options["from"] = code, []string{"in"}, "latest"
	err = errors.Join(err, b.createTopics(partitions, "in"), b.publish("in", d.messages, d.line))
	if err = errors.Join(err, b.call("PUT", "handlers/h", d.options, nil)); err != nil {
		return nil, err
	}
	syscall.Sync()

	before, _ := b.broker.CPU()
	start, peak := clock.Now(), b.broker.WatchMemory()
	if err := b.call("POST", "subscriptions/h/replay", object{"from": "earliest"}, nil); err != nil {
		return nil, err
	}
	if err := b.awaitAcks("h", d.messages); err != nil {
		return nil, err
	}
	elapsed := clock.Now() - start
	after, err := b.broker.CPU()
	return []report.Figure{
		{Table: "Rate", Name: d.title, Unit: report.PerSecond, Value: float64(d.messages) / elapsed.Seconds()},
		{Table: "Broker CPU", Name: d.title, Unit: "ns/message", Value: float64(after-before) / float64(d.messages)},
		{Table: "Peak anonymous memory", Name: d.title, Unit: "MiB", Value: float64(peak().AnonymousKiB) / 1024},
	}, err
}

// order appends 300 bytes of JSON.
func order(to []byte, n int) []byte {
	const form = `{"key":"o-%09d","customer":"c-%06d","placed":"2027-01-31T08:00:00Z","currency":"EUR",` +
		`"items":[{"sku":"A-%05d","quantity":%d,"cents":1999},{"sku":"B-%05d","quantity":1,"cents":%d}],"note":"`
	start := len(to)
	to = fmt.Appendf(to, form, n, rand.N(100_000), rand.N(10_000), 1+rand.N(9), rand.N(10_000), rand.N(110_000))
	return append(append(to, strings.Repeat("x", start+298-len(to))...), `"}`...)
}

func router(b bench) ([]report.Figure, error) {
	outputs := []string{"orders.standard", "orders.review"}
	if err := b.createTopics(partitions, outputs...); err != nil {
		return nil, err
	}
	options := object{"allow": object{"emit": outputs}}
	return drain{"Order router", "order-router", b.scaled(3_000_000), order, options}.run(b)
}

// counter meets every key once, and then five times as many that are drawn at random.
func counter(b bench) ([]report.Figure, error) {
	keys := b.scaled(1_000_000)
	event := func(to []byte, n int) []byte {
		if n >= keys {
			n = rand.N(keys)
		}
		return fmt.Appendf(to, `{"key":"user-%08d","page":"/products/%06d","referrer":"https://search.example/?q=%06d"}`, n, rand.N(1_000_000), n%1_000_000)
	}
	figures, err := drain{"Counter", "counter", 6 * keys, event, object{}}.run(b)
	var stored struct {
		Entries int `json:"state_entries"`
	}
	if err = errors.Join(err, b.call("GET", "handlers/h", nil, &stored)); err == nil && stored.Entries != keys {
		err = fmt.Errorf("the counter has %d keys, and not %d", stored.Entries, keys)
	}
	return figures, err
}
