package main

import (
	"os"
	"syscall"
)

// touchMemory fills this much memory and frees it again, for the page cache to use next.
//
// A hypervisor may take a guest's free pages away, and getting one back costs more than all that a
// broker does with it. Without this, a measurement depends on how much the one before it freed.
func touchMemory(bytes int) error {
	if bytes <= 0 {
		return nil
	}
	memory, err := syscall.Mmap(-1, 0, bytes, syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	if err != nil {
		return err
	}
	// Huge pages only make it quicker, so a kernel without them will do.
	_ = syscall.Madvise(memory, syscall.MADV_HUGEPAGE)
	for at := 0; at < bytes; at += os.Getpagesize() {
		memory[at] = 1
	}
	return syscall.Munmap(memory)
}
