package main

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"
)

// A process is known by its id. The process 0 stands for none, and uses nothing.
type process int

type memory struct{ anonymousKiB, residentKiB int }

// cpu gives the user and system time of all its threads. It leaves out what the kernel's own
// threads do for it, such as writing back pages that it never synced.
func (p process) cpu() (time.Duration, error) {
	if p == 0 {
		return 0, nil
	}
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p))
	if err != nil {
		return 0, err
	}
	// The fields are counted from the end of the name, which may hold spaces.
	const userAt, systemAt, tick = 11, 12, 10 * time.Millisecond
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	return time.Duration(number(fields[userAt])+number(fields[systemAt])) * tick, nil
}

// memory is zero for a process that is gone, which cpu reports.
func (p process) memory() (m memory) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p))
	for line := range bytes.Lines(status) {
		if rest, found := bytes.CutPrefix(line, []byte("RssAnon:")); found {
			m.anonymousKiB = number(bytes.Fields(rest)[0])
		} else if rest, found := bytes.CutPrefix(line, []byte("VmRSS:")); found {
			m.residentKiB = number(bytes.Fields(rest)[0])
		}
	}
	return m
}

// watchMemory takes samples until peak is called, which gives the highest of each kind.
func (p process) watchMemory() (peak func() memory) {
	result := make(chan memory)
	go func() {
		var most memory
		for tick := time.Tick(20 * time.Millisecond); ; {
			m := p.memory()
			most = memory{max(most.anonymousKiB, m.anonymousKiB), max(most.residentKiB, m.residentKiB)}
			select {
			case result <- most:
				return
			case <-tick:
			}
		}
	}()
	return func() memory { return <-result }
}

func ownCPU() time.Duration {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// number parses digits that the kernel wrote.
func number(digits []byte) int {
	value, err := strconv.Atoi(string(digits))
	if err != nil {
		panic(err)
	}
	return value
}
