package main

import (
	"errors"
	"os"
	"syscall"

	"verdict/bench/clock"
	"verdict/bench/report"
)

// Titles of tables.
const (
	diskBandwidth    = "Synced bandwidth of the disk"
	produceBandwidth = "Bytes of values produced"
)

// disk appends 1 MiB at a time to a new file, and syncs each.
func disk(o options) ([]report.Figure, error) {
	if o.dir == "" {
		return nil, errors.New(usage)
	}
	file, err := os.CreateTemp(o.dir, "disk-")
	if err != nil {
		return nil, err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	block := make([]byte, mib)
	noise.Read(block)

	start, blocks := clock.Now(), 0
	for ; blocks < o.limit && clock.Now()-start < o.duration; blocks++ {
		if _, err := file.Write(block); err != nil {
			return nil, err
		}
		if err := syscall.Fdatasync(int(file.Fd())); err != nil {
			return nil, err
		}
	}
	rate := float64(blocks) / (clock.Now() - start).Seconds()
	return []report.Figure{{Table: diskBandwidth, Name: "Append 1 MiB and fdatasync", Unit: mibPerSecond, Value: rate}}, nil
}

// compareWithDisk restates the bytes produced as a share of the disk's median, if that was measured.
func compareWithDisk(figures []report.Figure) []report.Figure {
	var rates []float64
	for _, f := range figures {
		if f.Table == diskBandwidth {
			rates = append(rates, f.Value)
		}
	}
	for i, f := range figures {
		if f.Table == produceBandwidth && len(rates) > 0 {
			figures[i].Unit, figures[i].Value = "% of the disk's bandwidth", 100*f.Value/report.Median(rates)
		}
	}
	return figures
}
