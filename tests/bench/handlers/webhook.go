package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"verdict/bench/report"
)

const (
	endpointDelay = 20 * time.Millisecond
	inFlight      = 200
	streams       = 2
)

// An endpoint answers every request after a delay. It does little else, so that it leaves the cores
// to the broker.
type endpoint struct{ requests, open, excess atomic.Int64 }

func (e *endpoint) serve(listener net.Listener) {
	for {
		socket, err := listener.Accept()
		if err != nil {
			return
		}
		go e.answer(socket)
	}
}

func (e *endpoint) answer(socket net.Conn) {
	defer socket.Close()
	for input := bufio.NewReader(socket); ; {
		request, err := http.ReadRequest(input)
		if err != nil {
			return
		}
		io.Copy(io.Discard, request.Body)
		e.requests.Add(1)
		if e.open.Add(1) > inFlight {
			e.excess.Add(1)
		}
		time.Sleep(endpointDelay)
		e.open.Add(-1)
		io.WriteString(socket, "HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")
	}
}

// webhook posts orders in the order of their keys. With once, each call first looks its key up in state.
func webhook(b bench, once bool) ([]report.Figure, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	var e endpoint
	go e.serve(listener)
	address := listener.Addr().String()

	title, env := "Webhook", object{"URL": "http://" + address + "/hook"}
	if once {
		title, env["ONCE_PER_KEY"] = "Webhook, deduplicating", "true"
	}
	messages := b.scaled(100_000)
	figures, err := drain{title, "webhook", messages, order, object{
		"env":    env,
		"allow":  object{"http": []string{address}},
		"policy": object{"order": "key"},
		"run":    object{"streams": streams, "concurrency": inFlight / streams},
	}}.run(b)
	if err == nil && (e.requests.Load() != int64(messages) || e.excess.Load() > 0) {
		err = fmt.Errorf("%d requests for %d messages; %d were past the concurrency", e.requests.Load(), messages, e.excess.Load())
	}
	return figures, err
}
