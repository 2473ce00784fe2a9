package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

const (
	perSecond    = "messages/s"
	milliseconds = "ms"

	// Describes the benchmark and not the broker, so it gets no ratio.
	pacingError = "Pacing error"
)

// A figure is one measurement from one run.
type figure struct {
	Broker string  `json:"broker"`
	Name   string  `json:"name"`
	Unit   string  `json:"unit"`
	Value  float64 `json:"value"`
}

// report turns figures into a Markdown table that compares the first broker with the others.
func report(in io.Reader, out io.Writer) error {
	type row struct{ name, unit string }
	type cell struct {
		row
		broker string
	}
	var rows []row
	var brokers []string
	values := map[cell][]float64{}
	for decoder := json.NewDecoder(in); decoder.More(); {
		var f figure
		if err := decoder.Decode(&f); err != nil {
			return err
		}
		at := cell{row{f.Name, f.Unit}, f.Broker}
		rows, brokers = appendNew(rows, at.row), appendNew(brokers, at.broker)
		values[at] = append(values[at], f.Value)
	}
	if len(brokers) == 0 {
		return errors.New("no figures to report")
	}

	line := func(cells []string) { fmt.Fprintf(out, "| %s |\n", strings.Join(cells, " | ")) }
	heading := append([]string{"Median (range)"}, brokers...)
	for _, other := range brokers[1:] {
		heading = append(heading, brokers[0]+" / "+other)
	}
	line(heading)
	fmt.Fprintf(out, "|---|%s\n", strings.Repeat("--:|", len(heading)-1))
	for _, r := range rows {
		cells := []string{fmt.Sprintf("%s (%s)", r.name, r.unit)}
		for _, broker := range brokers {
			cells = append(cells, spread(values[cell{r, broker}], r.unit))
		}
		for _, other := range brokers[1:] {
			ours, theirs := values[cell{r, brokers[0]}], values[cell{r, other}]
			ratio := ""
			if len(ours) > 0 && len(theirs) > 0 && !strings.HasPrefix(r.name, pacingError) {
				ratio = fmt.Sprintf("%.2fx", median(ours)/median(theirs))
			}
			cells = append(cells, ratio)
		}
		line(cells)
	}
	return nil
}

func appendNew[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

func median(values []float64) float64 {
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

func spread(values []float64, unit string) string {
	if len(values) == 0 {
		return ""
	}
	return fmt.Sprintf("%s (%s–%s)",
		number(median(values), unit), number(slices.Min(values), unit), number(slices.Max(values), unit))
}

func number(value float64, unit string) string {
	if unit == milliseconds {
		return fmt.Sprintf("%.2f", value)
	}
	digits := fmt.Sprintf("%.0f", value)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}
