// A load generator for AMQP 0-9-1 brokers, on Linux. The script `run` beside it uses it to compare
// Verdict with RabbitMQ.
//
// One connection publishes persistent messages to a durable queue, with confirms. Another consumes
// them and acks each. A run fails unless every message arrives once, intact and in order.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"time"

	"verdict/bench/command"
	"verdict/bench/report"
)

const usage = `usage: amqp-bench throughput|latency -addr HOST:PORT [FLAGS]   print figures as JSON lines
       amqp-bench report <FIGURES                              print them as a Markdown table`

type options struct {
	addr, label, queueType string
	size, rate             int
	warmUp, duration       time.Duration
}

func main() {
	command.Run(usage, map[string]func([]string) error{
		"throughput": func(args []string) error { return measure(throughput, args) },
		"latency":    func(args []string) error { return measure(latency, args) },
		"report":     func([]string) error { return tabulate() },
	})
}

func parseOptions(args []string) (o options, err error) {
	flags := flag.NewFlagSet("amqp-bench", flag.ExitOnError)
	flags.StringVar(&o.addr, "addr", "", "the broker's HOST:PORT, which must accept guest/guest")
	flags.StringVar(&o.label, "label", "broker", "the broker's name in the report")
	flags.StringVar(&o.queueType, "queue-type", "", "the queue's x-queue-type, if any")
	flags.IntVar(&o.size, "size", 100, "bytes in a body")
	flags.IntVar(&o.rate, "rate", 5000, "messages a second, for latency")
	flags.DurationVar(&o.warmUp, "warm-up", time.Second, "how long to run before measuring")
	flags.DurationVar(&o.duration, "time", 4*time.Second, "how long to measure")
	flags.Parse(args)
	switch {
	case o.addr == "" || flags.NArg() > 0:
		err = errors.New(usage)
	case o.size < stampSize || o.size > maxBodySize:
		err = fmt.Errorf("-size must be from %d to %d", stampSize, maxBodySize)
	case o.rate < 1 || o.rate > 1_000_000:
		err = errors.New("-rate must be from 1 to 1000000")
	case o.duration <= 0 || o.warmUp < 0:
		err = errors.New("-time must be positive, and -warm-up not negative")
	}
	return o, err
}

func measure(mode func(*session, options) ([]report.Figure, error), args []string) error {
	o, err := parseOptions(args)
	if err != nil {
		return err
	}
	// A goroutine asleep in the kernel keeps its scheduler slot for a while. Leave one for the rest.
	runtime.GOMAXPROCS(max(2, runtime.GOMAXPROCS(0)))
	s, err := openSession(o)
	if err != nil {
		return command.Blame(o.label, err)
	}
	figures, err := mode(s, o)
	if err != nil {
		return command.Blame(o.label, err)
	}
	return report.Write(os.Stdout, o.label, figures)
}

func tabulate() error {
	figures, err := report.Read(os.Stdin)
	if err == nil {
		report.Tabulate(os.Stdout, figures)
	}
	return err
}
