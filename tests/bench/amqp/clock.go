package main

import (
	"runtime"
	"syscall"
	"time"
)

var epoch = time.Now()

// now reads the monotonic clock.
func now() time.Duration { return time.Since(epoch) }

// sharpenSleeps ties the goroutine to its thread for good, and takes away the 50 µs by which
// Linux may delay that thread's timers.
func sharpenSleeps() error {
	runtime.LockOSThread()
	if _, _, errno := syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_SET_TIMERSLACK, 1, 0); errno != 0 {
		return errno
	}
	return nil
}

// sleepUntil sleeps in the kernel. time.Sleep can be a millisecond late, and spinning would take
// a core from the broker.
func sleepUntil(due time.Duration) {
	for left := due - now(); left > 0; left = due - now() {
		span := syscall.NsecToTimespec(int64(left))
		syscall.Nanosleep(&span, nil) // If a signal cuts it short, the loop goes on.
	}
}
