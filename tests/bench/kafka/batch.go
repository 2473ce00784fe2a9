package main

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"time"
)

// Where the fields of a record batch's header lie.
const (
	lengthAt         = 8
	leaderEpochAt    = 12 // the length counts from here
	magicAt          = 16
	checksumAt       = 17
	attributesAt     = 21 // the checksum covers from here
	lastDeltaAt      = 23
	firstTimestampAt = 27
	maxTimestampAt   = 35
	producerAt       = 43
	producerEpochAt  = 51
	sequenceAt       = 53
	countAt          = 57
	batchHeaderBytes = 61
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Values are random so that they do not compress.
var noise = rand.NewChaCha8([32]byte{})

// A batch is an uncompressed record batch, as it lies on the wire.
type batch []byte

// newBatch holds as many keyless records as both limits allow, and at least one.
func newBatch(from identity, sequence, valueBytes, maxRecords, maxBytes int) batch {
	b := make(batch, batchHeaderBytes)
	value := make([]byte, valueBytes)
	var record []byte
	count := 0
	for ; count < maxRecords; count++ {
		const attributes, timestampDelta, nullKey, headers = 0, 0, -1, 0
		noise.Read(value)
		record = append(record[:0], attributes, timestampDelta)
		record = binary.AppendVarint(record, int64(count))
		record = binary.AppendVarint(record, nullKey)
		record = binary.AppendVarint(record, int64(valueBytes))
		record = append(append(record, value...), headers)
		longer := append(binary.AppendVarint(b, int64(len(record))), record...)
		if count > 0 && len(longer) > maxBytes {
			break
		}
		b = longer
	}

	const unknownEpoch = math.MaxUint32
	timestamp := uint64(time.Now().UnixMilli())
	be.PutUint32(b[lengthAt:], uint32(len(b)-leaderEpochAt))
	be.PutUint32(b[leaderEpochAt:], unknownEpoch)
	b[magicAt] = 2
	be.PutUint32(b[lastDeltaAt:], uint32(count-1))
	be.PutUint64(b[firstTimestampAt:], timestamp)
	be.PutUint64(b[maxTimestampAt:], timestamp)
	be.PutUint64(b[producerAt:], uint64(from.id))
	be.PutUint16(b[producerEpochAt:], uint16(from.epoch))
	be.PutUint32(b[sequenceAt:], uint32(sequence)&math.MaxInt32)
	be.PutUint32(b[countAt:], uint32(count))
	be.PutUint32(b[checksumAt:], b.checksum())
	return b
}

func (b batch) checksum() uint32 { return crc32.Checksum(b[attributesAt:], castagnoli) }
func (b batch) baseOffset() int  { return int(be.Uint64(b)) }
func (b batch) size() int        { return leaderEpochAt + int(be.Uint32(b[lengthAt:])) }
func (b batch) count() int       { return int(be.Uint32(b[countAt:])) }

// A sequencer renumbers batches of one size without reading their records. A CRC is linear, so
// flipping a bit of the sequence flips the same bits of the checksum, whatever else the batch holds.
type sequencer [32]uint32

func newSequencer(like batch) *sequencer {
	var s sequencer
	b := slices.Clone(like)
	for bit := range s {
		before := b.checksum()
		be.PutUint32(b[sequenceAt:], be.Uint32(b[sequenceAt:])^1<<bit)
		s[bit] = before ^ b.checksum()
	}
	return &s
}

// advance makes b the batch that follows it in its partition.
func (s *sequencer) advance(b batch) {
	sequence, checksum := be.Uint32(b[sequenceAt:]), be.Uint32(b[checksumAt:])
	next := (sequence + uint32(b.count())) & math.MaxInt32
	for flipped := sequence ^ next; flipped != 0; flipped &= flipped - 1 {
		checksum ^= s[bits.TrailingZeros32(flipped)]
	}
	be.PutUint32(b[sequenceAt:], next)
	be.PutUint32(b[checksumAt:], checksum)
}
