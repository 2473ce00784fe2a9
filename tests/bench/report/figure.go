// Package report carries measurements from many runs, as JSON lines, into Markdown tables.
package report

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"
)

// Units.
const (
	PerSecond    = "messages/s"
	Milliseconds = "ms"
)

// PacingError describes the benchmark and not the broker, so a name that starts with it gets no ratio.
const PacingError = "Pacing error"

// A Figure is one measurement from one run.
type Figure struct {
	Broker string  `json:"broker"`
	Table  string  `json:"table,omitempty"`
	Name   string  `json:"name"`
	Unit   string  `json:"unit"`
	Value  float64 `json:"value"`
}

// Percentiles sorts delays, and gives a figure for each of the percentiles.
func Percentiles(name string, delays []time.Duration, percentiles ...float64) (figures []Figure) {
	slices.Sort(delays)
	for _, p := range percentiles {
		rank := int(math.Ceil(p * float64(len(delays)) / 100))
		figures = append(figures, Figure{
			Name:  fmt.Sprintf("%s, p%g", name, p),
			Unit:  Milliseconds,
			Value: delays[rank-1].Seconds() * 1000,
		})
	}
	return figures
}

// Write prints figures under the name of the broker that they describe.
func Write(out io.Writer, broker string, figures []Figure) error {
	encoder := json.NewEncoder(out)
	for _, f := range figures {
		f.Broker = broker
		if err := encoder.Encode(f); err != nil {
			return err
		}
	}
	return nil
}

// Read takes in what any number of calls to Write printed.
func Read(in io.Reader) (figures []Figure, err error) {
	for decoder := json.NewDecoder(in); decoder.More(); {
		var f Figure
		if err := decoder.Decode(&f); err != nil {
			return nil, err
		}
		figures = append(figures, f)
	}
	if len(figures) == 0 {
		return nil, errors.New("no figures to report")
	}
	return figures, nil
}
