package main

import "unsafe"

// The broker passes data in through these. While they run, a component must not call out, but the
// garbage collector reads the clock. The support module's allocator lets it start, and so traps
// every few megabytes; pinning the goroutine puts collection off until the plugin's own code runs.

//go:wasmexport cabi_export_realloc
func allocateArgument(old unsafe.Pointer, oldSize, align, size uintptr) unsafe.Pointer {
	procPin()
	defer procUnpin()
	return realloc(old, oldSize, align, size)
}

//go:wasmexport cabi_import_realloc
func allocateResult(old unsafe.Pointer, oldSize, align, size uintptr) unsafe.Pointer {
	return allocateArgument(old, oldSize, align, size)
}

//go:linkname realloc go.bytecodealliance.org/pkg/wit/runtime.cabiRealloc
func realloc(old unsafe.Pointer, oldSize, align, size uintptr) unsafe.Pointer

//go:linkname procPin runtime.procPin
func procPin() int

//go:linkname procUnpin runtime.procUnpin
func procUnpin()
