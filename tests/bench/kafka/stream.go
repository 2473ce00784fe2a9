package main

import (
	"bufio"
	"encoding/binary"
	"errors"
)

// A stream reads one response as it arrives, so that 50 MiB of records need no room of their own.
// It keeps its first error, and reads only zeros after it.
type stream struct {
	in   *bufio.Reader
	left int
	err  error
}

func (s *stream) fail(err error) {
	if s.err == nil {
		s.err = err
	}
}

// take returns the next few bytes, which are valid until the next read.
func (s *stream) take(count int) []byte {
	if s.claim(count) {
		bytes, err := s.in.Peek(count)
		if err == nil {
			s.in.Discard(count)
			return bytes
		}
		s.fail(err)
	}
	return make([]byte, count)
}

func (s *stream) skip(count int) {
	if s.claim(count) {
		_, s.err = s.in.Discard(count)
	}
}

func (s *stream) claim(count int) bool {
	if count < 0 || count > s.left {
		s.fail(errors.New("a field overruns its response"))
	}
	s.left -= count
	return s.err == nil
}

func (s *stream) int16() int16 { return int16(be.Uint16(s.take(2))) }
func (s *stream) int32() int32 { return int32(be.Uint32(s.take(4))) }
func (s *stream) int64() int64 { return int64(be.Uint64(s.take(8))) }

func (s *stream) ReadByte() (byte, error) { return s.take(1)[0], s.err }

func (s *stream) uvarint() int {
	value, err := binary.ReadUvarint(s)
	s.fail(err)
	return int(uint32(value))
}

// length reads that of a compact array or string. Null counts as empty.
func (s *stream) length() int { return max(s.uvarint()-1, 0) }

func (s *stream) skipTags() {
	for tags := s.uvarint(); tags > 0 && s.err == nil; tags-- {
		s.uvarint()
		s.skip(s.uvarint())
	}
}
