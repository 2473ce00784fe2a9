package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"verdict/bench/report"
)

const (
	endpointDelay = 20 * time.Millisecond
	inFlight      = 200
	streams       = 2
)

// webhook posts orders in the order of their keys. With once, each call first looks its key up in state.
func webhook(b bench, once bool) ([]report.Figure, error) {
	var requests, open, excess atomic.Int64
	endpoint := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		requests.Add(1)
		if open.Add(1) > inFlight {
			excess.Add(1)
		}
		io.Copy(io.Discard, request.Body)
		time.Sleep(endpointDelay)
		open.Add(-1)
	}))
	defer endpoint.Close()

	title, env := "Webhook", object{"URL": endpoint.URL + "/hook"}
	if once {
		title, env["ONCE_PER_KEY"] = "Webhook, deduplicating", "true"
	}
	messages := b.scaled(100_000)
	figures, err := drain{title, "webhook", messages, order, object{
		"env":    env,
		"allow":  object{"http": []string{endpoint.Listener.Addr().String()}},
		"policy": object{"order": "key"},
		"run":    object{"streams": streams, "concurrency": inFlight / streams},
	}}.run(b)
	if err == nil && (requests.Load() != int64(messages) || excess.Load() > 0) {
		err = fmt.Errorf("%d requests for %d messages; %d were past the concurrency", requests.Load(), messages, excess.Load())
	}
	return figures, err
}
