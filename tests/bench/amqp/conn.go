package main

import (
	"errors"
	"fmt"
	"net"
	"time"

	"verdict/bench/clock"
)

// How long the broker may be silent, or not read, before the run fails.
const patience = 20 * time.Second

// A conn is an AMQP connection with one open channel.
type conn struct {
	socket     net.Conn
	in         []byte
	start, end int           // the bytes of in that are read but not parsed
	readAt     time.Duration // when the newest of them arrived
	// Sent before the next read of the socket, so the acks of one read leave in one write.
	pending []byte
}

func dial(addr string) (*conn, error) {
	socket, err := net.DialTimeout("tcp", addr, patience)
	if err != nil {
		return nil, err
	}
	c := &conn{socket: socket, in: make([]byte, 2*frameMax)}
	if err := c.handshake(); err != nil {
		socket.Close()
		return nil, fmt.Errorf("handshake: %w", err)
	}
	return c, nil
}

func (c *conn) handshake() error {
	c.pending = []byte("AMQP\x00\x00\x09\x01")
	if _, err := c.expect(connectionStart, 0); err != nil {
		return err
	}
	c.send(connectionStartOk, fields{}.emptyTable().shortstr("PLAIN").longstr("\x00guest\x00guest").shortstr("en_US"))
	tune, err := c.expect(connectionTune, 8)
	if err != nil {
		return err
	}
	size := be.Uint32(tune[2:])
	if size == 0 || size > frameMax {
		size = frameMax
	}
	const noHeartbeats = 0
	c.send(connectionTuneOk, fields{}.short(channel).long(size).short(noHeartbeats))
	if err := c.call(connectionOpen, fields{}.shortstr("/").shortstr("").octet(0)); err != nil {
		return err
	}
	return c.call(channelOpen, fields{}.shortstr(""))
}

// close says goodbye properly, and so waits until the broker has read everything.
func (c *conn) close() error {
	defer c.socket.Close()
	return c.call(connectionClose, fields{}.short(200).shortstr("").long(0))
}

func (c *conn) write(bytes []byte) error {
	c.socket.SetWriteDeadline(time.Now().Add(patience))
	_, err := c.socket.Write(bytes)
	return err
}

func (c *conn) send(m method, args fields) {
	c.pending = append(c.pending, methodFrame(m, args)...)
}

// call sends m and waits for its -ok, which has the next id.
func (c *conn) call(m method, args fields) error {
	c.send(m, args)
	_, err := c.expect(m+1, 0)
	return err
}

// expect reads the method want and returns its arguments, at least size bytes of them.
func (c *conn) expect(want method, size int) ([]byte, error) {
	payload, err := c.frame(frameMethod)
	if err != nil {
		return nil, err
	}
	if len(payload) < 4 {
		return nil, errors.New("a method frame is cut short")
	}
	got, args := method(be.Uint32(payload)), payload[4:]
	switch {
	case got == want && len(args) >= size:
		return args, nil
	case (got == connectionClose || got == channelClose) && len(args) >= 7:
		return nil, fmt.Errorf("closed by the broker: %d %s", be.Uint16(args), args[3:len(args)-4])
	}
	return nil, fmt.Errorf("expected method %d.%d, got %d.%d with %d bytes of arguments",
		want.class(), want.id(), got.class(), got.id(), len(args))
}

// frame reads a frame of the type want. The payload is valid until the next read.
func (c *conn) frame(want byte) ([]byte, error) {
	for {
		if have := c.in[c.start:c.end]; len(have) >= framePrefix {
			end := framePrefix + int(be.Uint32(have[3:]))
			if end >= frameMax {
				return nil, fmt.Errorf("a frame of %d bytes is too large", end+1)
			}
			if end < len(have) {
				c.start += end + 1
				switch {
				case have[end] != frameEnd:
					return nil, errors.New("a frame lacks its end marker")
				case have[0] == frameHeartbeat:
					continue
				case have[0] != want:
					return nil, fmt.Errorf("expected a frame of type %d, got %d", want, have[0])
				}
				return have[framePrefix:end], nil
			}
		}
		if err := c.fill(); err != nil {
			return nil, err
		}
	}
}

func (c *conn) fill() error {
	if len(c.pending) > 0 {
		if err := c.write(c.pending); err != nil {
			return err
		}
		c.pending = c.pending[:0]
	}
	c.start, c.end = 0, copy(c.in, c.in[c.start:c.end])
	c.socket.SetReadDeadline(time.Now().Add(patience))
	n, err := c.socket.Read(c.in[c.end:])
	c.end += n
	c.readAt = clock.Now()
	return err
}
