package main

import "encoding/binary"

// The encoding of the few AMQP 0-9-1 frames that the benchmark needs.

var be = binary.BigEndian

const (
	frameMethod    = 1
	frameHeader    = 2
	frameBody      = 3
	frameHeartbeat = 8
	frameEnd       = 0xCE

	framePrefix = 7 // type, channel and payload size
	frameMax    = 128 << 10

	// Each connection opens this one channel.
	channel = 1
)

// A method is a class id and a method id, as they lie on the wire.
type method uint32

const (
	connectionStart   method = 10<<16 | 10
	connectionStartOk method = 10<<16 | 11
	connectionTune    method = 10<<16 | 30
	connectionTuneOk  method = 10<<16 | 31
	connectionOpen    method = 10<<16 | 40
	connectionClose   method = 10<<16 | 50
	channelOpen       method = 20<<16 | 10
	channelClose      method = 20<<16 | 40
	queueDeclare      method = 50<<16 | 10
	queueDelete       method = 50<<16 | 40
	basicQos          method = 60<<16 | 10
	basicConsume      method = 60<<16 | 20
	basicCancel       method = 60<<16 | 30
	basicPublish      method = 60<<16 | 40
	basicDeliver      method = 60<<16 | 60
	basicAck          method = 60<<16 | 80
	confirmSelect     method = 85<<16 | 10
)

func (m method) class() uint16 { return uint16(m >> 16) }
func (m method) id() uint16    { return uint16(m) }

// fields builds the arguments of a method.
type fields []byte

func (f fields) octet(v byte) fields      { return append(f, v) }
func (f fields) short(v uint16) fields    { return be.AppendUint16(f, v) }
func (f fields) long(v uint32) fields     { return be.AppendUint32(f, v) }
func (f fields) longlong(v uint64) fields { return be.AppendUint64(f, v) }
func (f fields) shortstr(s string) fields { return append(f.octet(byte(len(s))), s...) }
func (f fields) longstr(s string) fields  { return append(f.long(uint32(len(s))), s...) }
func (f fields) emptyTable() fields       { return f.long(0) }

// table appends a table with one string entry.
func (f fields) table(key, value string) fields {
	return f.longstr(string(fields{}.shortstr(key).octet('S').longstr(value)))
}

func appendFrame(out []byte, kind byte, channel uint16, payload []byte) []byte {
	out = fields(out).octet(kind).short(channel).long(uint32(len(payload)))
	return append(append(out, payload...), frameEnd)
}

func methodFrame(m method, args fields) []byte {
	on := uint16(channel)
	if m.class() == connectionStart.class() {
		on = 0
	}
	return appendFrame(nil, frameMethod, on, append(fields{}.long(uint32(m)), args...))
}

// publishFrames encodes a persistent publish to queue, with its body in one frame.
func publishFrames(queue string, body []byte) []byte {
	const hasDeliveryMode, persistent = 1 << 12, 2
	out := methodFrame(basicPublish, fields{}.short(0).shortstr("").shortstr(queue).octet(0))
	header := fields{}.short(basicPublish.class()).short(0).longlong(uint64(len(body)))
	out = appendFrame(out, frameHeader, channel, header.short(hasDeliveryMode).octet(persistent))
	return appendFrame(out, frameBody, channel, body)
}
