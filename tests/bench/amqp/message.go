package main

import "math/rand"

// A body starts with a stamp: its sequence number, counted from 0, with lastFlag set on the final
// message of a run. Filler follows.
const (
	stampSize = 8
	lastFlag  = 1 << 63

	// The largest body that fits one frame at the smallest frame size that AMQP allows.
	maxBodySize = 4096 - framePrefix - 1
)

// blankBody is the same on every call. Its filler is random so that it does not compress.
func blankBody(size int) []byte {
	body := make([]byte, size)
	rand.New(rand.NewSource(1)).Read(body[stampSize:])
	return body
}
