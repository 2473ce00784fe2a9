// handlers-bench measures the example handlers on a broker that has nothing else to do.
package main

import (
	"errors"
	"flag"
	"os"
	"path/filepath"

	"verdict/bench/command"
	"verdict/bench/process"
	"verdict/bench/report"
)

const usage = `usage: handlers-bench router|counter|webhook|webhook-once|idle -addr HOST:PORT -pid PID -plugins FOLDER
       handlers-bench report <FIGURES`

// A bench is the broker that is measured, and how.
type bench struct {
	api
	broker  process.ID
	plugins string
	// scale multiplies the number of messages.
	scale float64
}

func (b bench) code(plugin string) ([]byte, error) {
	return os.ReadFile(filepath.Join(b.plugins, plugin+".wasm"))
}

func (b bench) scaled(count int) int { return max(int(float64(count)*b.scale), 1) }

func main() {
	command.Run(usage, map[string]func([]string) error{
		"router":       measure(router),
		"counter":      measure(counter),
		"webhook":      measure(func(b bench) ([]report.Figure, error) { return webhook(b, false) }),
		"webhook-once": measure(func(b bench) ([]report.Figure, error) { return webhook(b, true) }),
		"idle":         measure(idle),
		"report":       func([]string) error { return tabulate() },
	})
}

func measure(mode func(bench) ([]report.Figure, error)) func([]string) error {
	return func(args []string) error {
		var b bench
		flags := flag.NewFlagSet("handlers-bench", flag.ExitOnError)
		flags.StringVar((*string)(&b.api), "addr", "", "the HOST:PORT of the broker's HTTP API")
		flags.IntVar((*int)(&b.broker), "pid", 0, "the broker's process")
		flags.StringVar(&b.plugins, "plugins", "", "the folder with the built examples")
		flags.Float64Var(&b.scale, "scale", 1, "multiplies the number of messages, and the counter's keys")
		flags.Parse(args)
		if b.api == "" || b.broker == 0 || b.plugins == "" || flags.NArg() > 0 {
			return errors.New(usage)
		}
		figures, err := mode(b)
		if err != nil {
			return err
		}
		return report.Write(os.Stdout, "Verdict", figures)
	}
}

func tabulate() error {
	figures, err := report.Read(os.Stdin)
	if err == nil {
		report.Tabulate(os.Stdout, figures)
	}
	return err
}
