// A load generator for Kafka brokers of one node, on Linux. The script `run` beside it uses it to
// compare Verdict with Apache Kafka.
//
// It sends what default Java clients would, but builds no records while it measures throughput and
// parses none. A run fails unless every partition gives back as many records as it confirmed.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"

	"verdict/bench/command"
	"verdict/bench/report"
)

const usage = `usage: kafka-bench throughput|latency -addr HOST:PORT [FLAGS]   print figures as JSON lines
       kafka-bench disk -dir FOLDER [FLAGS]                     the same, for the disk alone
       kafka-bench report <FIGURES                              print them as Markdown tables`

type options struct {
	addr, label, dir               string
	config                         map[string]string
	pid                            int
	size, partitions, rate, touch  int
	connections, batchBytes, limit int
	warmUp, duration, fetchTime    time.Duration
}

func main() {
	command.Run(usage, map[string]func([]string) error{
		"throughput": func(args []string) error { return measure(onNewTopic(throughput), args) },
		"latency":    func(args []string) error { return measure(onNewTopic(latency), args) },
		"disk":       func(args []string) error { return measure(disk, args) },
		"report":     func([]string) error { return tabulate() },
	})
}

func parseOptions(args []string) (o options, err error) {
	o.config = map[string]string{}
	flags := flag.NewFlagSet("kafka-bench", flag.ExitOnError)
	flags.StringVar(&o.addr, "addr", "", "the broker's HOST:PORT")
	flags.StringVar(&o.label, "label", "broker", "the broker's name in the report")
	flags.IntVar(&o.pid, "pid", 0, "the broker's process, to measure its CPU and memory")
	flags.StringVar(&o.dir, "dir", "", "a folder on the disk to measure")
	flags.Func("config", "a topic config, as `NAME=VALUE`; may be repeated", func(setting string) error {
		name, value, found := strings.Cut(setting, "=")
		if !found {
			return errors.New("no = in it")
		}
		o.config[name] = value
		return nil
	})
	flags.IntVar(&o.size, "size", 100, "bytes in a value")
	flags.IntVar(&o.partitions, "partitions", 1, "partitions in the topic")
	flags.IntVar(&o.connections, "connections", 4, "producers, and then consumers, for throughput")
	flags.IntVar(&o.batchBytes, "batch", 16<<10, "the most bytes in a batch of several records")
	flags.IntVar(&o.rate, "rate", 5000, "messages a second, for latency")
	flags.DurationVar(&o.warmUp, "warm-up", time.Second, "how long to run before measuring latency")
	flags.DurationVar(&o.duration, "time", 3*time.Second, "how long to write")
	flags.IntVar(&o.limit, "mib", 2048, "stop writing sooner, after this many MiB")
	flags.DurationVar(&o.fetchTime, "fetch-time", time.Second, "read the topic again until this has passed")
	flags.IntVar(&o.touch, "touch", 0, "first fill and free this many MiB of memory")
	flags.Parse(args)
	switch {
	case (o.addr == "") == (o.dir == "") || flags.NArg() > 0:
		err = errors.New(usage)
	case min(o.size, o.partitions, o.connections, o.batchBytes, o.limit) < 1:
		err = errors.New("-size, -partitions, -connections, -batch and -mib must be positive")
	case max(o.size, o.batchBytes) > maxRequestBytes:
		err = fmt.Errorf("-size and -batch must be at most %d", maxRequestBytes)
	case o.rate < 1 || o.rate > 1_000_000:
		err = errors.New("-rate must be from 1 to 1000000")
	case o.duration <= 0 || o.warmUp < 0:
		err = errors.New("-time must be positive, and -warm-up not negative")
	}
	return o, err
}

func measure(mode func(options) ([]report.Figure, error), args []string) error {
	o, err := parseOptions(args)
	if err != nil {
		return err
	}
	// A goroutine asleep in the kernel keeps its scheduler slot for a while. Leave one for the rest.
	runtime.GOMAXPROCS(max(2, runtime.GOMAXPROCS(0)))
	if err := touchMemory(o.touch * mib); err != nil {
		return err
	}
	figures, err := mode(o)
	if err != nil {
		return command.Blame(o.label, err)
	}
	return report.Write(os.Stdout, o.label, figures)
}

func tabulate() error {
	figures, err := report.Read(os.Stdin)
	if err == nil {
		report.Tabulate(os.Stdout, compareWithDisk(figures))
	}
	return err
}

// together calls work on all the clients at once, and waits for them.
func together[T any](clients []T, work func(T) error) error {
	errs := make([]error, len(clients))
	var group sync.WaitGroup
	for i, client := range clients {
		group.Go(func() { errs[i] = work(client) })
	}
	group.Wait()
	return errors.Join(errs...)
}
