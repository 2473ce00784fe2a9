// Package clock keeps time finely enough to send on a schedule, on Linux.
package clock

import (
	"runtime"
	"syscall"
	"time"
)

var epoch = time.Now()

// Now reads the monotonic clock.
func Now() time.Duration { return time.Since(epoch) }

// SharpenSleeps ties the goroutine to its thread for good, and takes away the 50 µs by which
// Linux may delay that thread's timers.
func SharpenSleeps() error {
	runtime.LockOSThread()
	if _, _, errno := syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_SET_TIMERSLACK, 1, 0); errno != 0 {
		return errno
	}
	return nil
}

// SleepUntil sleeps in the kernel. time.Sleep can be a millisecond late, and spinning would take
// a core from the broker.
func SleepUntil(due time.Duration) {
	for left := due - Now(); left > 0; left = due - Now() {
		span := syscall.NsecToTimespec(int64(left))
		syscall.Nanosleep(&span, nil) // If a signal cuts it short, the loop goes on.
	}
}
