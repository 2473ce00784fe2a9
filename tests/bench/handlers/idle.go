package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"verdict/bench/report"
)

const (
	idleHandlers = 200
	idleTime     = 20 * time.Second
)

// idle measures handlers that have just had work, so that each stream still has its thread and instance.
func idle(b bench) ([]report.Figure, error) {
	code, err := b.code("order-router")
	if err = errors.Join(err, b.createTopics(partitions, "in", "orders.standard", "orders.review")); err != nil {
		return nil, err
	}
	before := b.broker.Memory()
	for n := range idleHandlers {
		// An empty custom section with a name of its own, so that no two share their compiled code.
		own := slices.Concat(code, fmt.Appendf([]byte{0, 4, 3}, "%03d", n))
		request := object{"wasm_base64": own, "topics": []string{"in"}, "allow": object{"emit": []string{"orders.*"}}}
		if err := b.call("PUT", fmt.Sprint("handlers/h", n), request, nil); err != nil {
			return nil, err
		}
	}
	const messages = 100
	err = b.publish("in", messages, order)
	for n := range idleHandlers {
		err = errors.Join(err, b.awaitAcks(fmt.Sprint("h", n), messages))
	}
	busy, _ := b.broker.CPU()
	time.Sleep(idleTime)
	after, gone := b.broker.CPU()
	table := fmt.Sprint(idleHandlers, " idle handlers")
	return []report.Figure{
		{Table: table, Name: "Resident memory that they add", Unit: "MiB", Value: float64(b.broker.Memory().ResidentKiB-before.ResidentKiB) / 1024},
		{Table: table, Name: "CPU", Unit: "% of a core", Value: 100 * float64(after-busy) / float64(idleTime)},
	}, errors.Join(err, gone)
}
