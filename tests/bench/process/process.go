// Package process reads what a process uses, on Linux.
package process

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"
)

// An ID names a process. The ID 0 stands for none, and uses nothing.
type ID int

// Memory is what it has in RAM.
type Memory struct{ AnonymousKiB, ResidentKiB int }

// CPU gives the user and system time of all its threads. It leaves out what the kernel's own
// threads do for it, such as writing back pages that it never synced.
func (p ID) CPU() (time.Duration, error) {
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

// Memory is zero for a process that is gone, which CPU reports.
func (p ID) Memory() (m Memory) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p))
	for line := range bytes.Lines(status) {
		if rest, found := bytes.CutPrefix(line, []byte("RssAnon:")); found {
			m.AnonymousKiB = number(bytes.Fields(rest)[0])
		} else if rest, found := bytes.CutPrefix(line, []byte("VmRSS:")); found {
			m.ResidentKiB = number(bytes.Fields(rest)[0])
		}
	}
	return m
}

// WatchMemory takes samples until peak is called, which gives the highest of each kind.
func (p ID) WatchMemory() (peak func() Memory) {
	result := make(chan Memory)
	go func() {
		var most Memory
		for tick := time.Tick(20 * time.Millisecond); ; {
			m := p.Memory()
			most = Memory{max(most.AnonymousKiB, m.AnonymousKiB), max(most.ResidentKiB, m.ResidentKiB)}
			select {
			case result <- most:
				return
			case <-tick:
			}
		}
	}()
	return func() Memory { return <-result }
}

// OwnCPU is the same as CPU, for this process and more precisely.
func OwnCPU() time.Duration {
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
