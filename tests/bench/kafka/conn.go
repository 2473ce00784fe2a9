package main

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

var be = binary.BigEndian

const (
	// How long the broker may take over a request before the run fails.
	patience = 60 * time.Second
	// Small enough to stay in the processor's cache while a large response streams through.
	readBufferBytes = 256 << 10
	// Of any response but a fetch's.
	maxResponseBytes = 16 << 20
)

// Versions that both brokers serve. In all of them the headers have tagged fields.
var versions = map[kmsg.Key]int16{
	kmsg.Produce:        12,
	kmsg.Fetch:          12,
	kmsg.CreateTopics:   7,
	kmsg.DeleteTopics:   5,
	kmsg.InitProducerID: 4,
}

var formatter = kmsg.NewRequestFormatter(kmsg.FormatterClientID("bench"))

// encode gives a whole frame, apart from the correlation id, which send fills in.
func encode(request kmsg.Request) []byte {
	request.SetVersion(versions[kmsg.Key(request.Key())])
	return formatter.AppendRequest(nil, request, 0)
}

// A conn may send on one goroutine and receive on another.
type conn struct {
	socket         net.Conn
	in             *bufio.Reader
	body           []byte
	sent, received uint32
}

func dial(addr string) (*conn, error) {
	socket, err := net.DialTimeout("tcp", addr, patience)
	if err != nil {
		return nil, err
	}
	return &conn{socket: socket, in: bufio.NewReaderSize(socket, readBufferBytes)}, nil
}

func (c *conn) send(frame []byte) error {
	const correlationAt = 8
	be.PutUint32(frame[correlationAt:], c.sent)
	c.sent++
	c.socket.SetWriteDeadline(time.Now().Add(patience))
	_, err := c.socket.Write(frame)
	return err
}

// open reads the header of the next response. The caller reads the rest before it opens another.
func (c *conn) open() *stream {
	c.socket.SetReadDeadline(time.Now().Add(patience))
	s := &stream{in: c.in, left: 4}
	s.left = int(s.int32())
	if id := uint32(s.int32()); id != c.received {
		s.fail(fmt.Errorf("expected response %d, got %d", c.received, id))
	}
	c.received++
	s.skipTags()
	return s
}

// receive decodes the next response, which is valid until the one after it.
func (c *conn) receive(response kmsg.Response) error {
	s := c.open()
	if s.left > maxResponseBytes {
		s.fail(fmt.Errorf("a response of %d bytes is too large", s.left))
	}
	if s.err != nil {
		return s.err
	}
	c.body = slices.Grow(c.body[:0], s.left)[:s.left]
	if _, err := io.ReadFull(c.in, c.body); err != nil {
		return err
	}
	response.SetVersion(versions[kmsg.Key(response.Key())])
	return response.ReadFrom(c.body)
}

func (c *conn) call(request kmsg.Request, response kmsg.Response) error {
	if err := c.send(encode(request)); err != nil {
		return err
	}
	return c.receive(response)
}

// An errorCode is a broker's refusal.
type errorCode int16

func (code errorCode) Error() string { return fmt.Sprintf("error code %d", int16(code)) }

func refusal(code int16, message *string) error {
	switch {
	case code == 0:
		return nil
	case message == nil:
		return errorCode(code)
	}
	return fmt.Errorf("%w: %s", errorCode(code), *message)
}

// whileStarting repeats try as long as the broker says that it is not ready yet.
func whileStarting(try func() error) error {
	const unknownTopic, noLeader, notLeader, coordinatorLoading = 3, 5, 6, 14
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		err := try()
		code, _ := errors.AsType[errorCode](err)
		early := code == unknownTopic || code == noLeader || code == notLeader || code == coordinatorLoading
		if !early || time.Now().After(deadline) {
			return err
		}
	}
}
