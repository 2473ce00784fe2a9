package report

import (
	"fmt"
	"io"
	"slices"
	"strings"
)

// Tabulate prints a table for each that the figures name. It compares the first broker with the others.
func Tabulate(out io.Writer, figures []Figure) {
	var titles []string
	tables := map[string][]Figure{}
	for _, f := range figures {
		titles = appendNew(titles, f.Table)
		tables[f.Table] = append(tables[f.Table], f)
	}
	for i, title := range titles {
		if i > 0 {
			fmt.Fprintln(out)
		}
		if title != "" {
			fmt.Fprintf(out, "### %s\n\n", title)
		}
		table(out, tables[title])
	}
}

func table(out io.Writer, figures []Figure) {
	type row struct{ name, unit string }
	type cell struct {
		row
		broker string
	}
	var rows []row
	var brokers []string
	values := map[cell][]float64{}
	for _, f := range figures {
		at := cell{row{f.Name, f.Unit}, f.Broker}
		rows, brokers = appendNew(rows, at.row), appendNew(brokers, at.broker)
		values[at] = append(values[at], f.Value)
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
			if len(ours) > 0 && len(theirs) > 0 && !strings.HasPrefix(r.name, PacingError) {
				ratio = fmt.Sprintf("%.2fx", Median(ours)/Median(theirs))
			}
			cells = append(cells, ratio)
		}
		line(cells)
	}
}

func appendNew[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

// Median sorts values, of which there must be some.
func Median(values []float64) float64 {
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

func spread(values []float64, unit string) string {
	if len(values) == 0 {
		return ""
	}
	return fmt.Sprintf("%s (%s–%s)",
		number(Median(values), unit), number(slices.Min(values), unit), number(slices.Max(values), unit))
}

func number(value float64, unit string) string {
	if unit == Milliseconds {
		return fmt.Sprintf("%.2f", value)
	}
	if value < 10 {
		return fmt.Sprintf("%.1f", value)
	}
	digits := fmt.Sprintf("%.0f", value)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}
