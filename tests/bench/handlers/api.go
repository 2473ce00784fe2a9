package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"verdict/bench/clock"
)

// An api is the address of a broker's HTTP API.
type api string

type object = map[string]any

// The counts of a subscription.
type counts struct {
	Acked   int `json:"messages_acked"`
	Dead    int `json:"messages_dead"`
	Delayed int `json:"messages_delayed"`
}

// call sends body as it is if it is bytes, and otherwise as JSON.
func (a api) call(method, path string, body, answer any) error {
	sent, isRaw := body.([]byte)
	if !isRaw && body != nil {
		sent, _ = json.Marshal(body)
	}
	request, err := http.NewRequest(method, "http://"+string(a)+"/v1/"+path, bytes.NewReader(sent))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= 300 {
		err = fmt.Errorf("%s %s: %s", method, path, text)
	}
	if err != nil || answer == nil {
		return err
	}
	return json.Unmarshal(text, answer)
}

func (a api) createTopics(partitions int, names ...string) error {
	for _, name := range names {
		if err := a.call("PUT", "topics/"+name, object{"partitions": partitions}, nil); err != nil {
			return err
		}
	}
	return nil
}

// publish stores count messages, each of which line appends as JSON with the field "key".
func (a api) publish(topic string, count int, line func(to []byte, n int) []byte) error {
	var lines []byte
	for n := range count {
		lines = append(line(lines, n), '\n')
		if len(lines) >= 8<<20 || n == count-1 {
			if err := a.call("POST", "topics/"+topic+"/lines?key_field=key", lines, nil); err != nil {
				return err
			}
			lines = lines[:0]
		}
	}
	return nil
}

// awaitAcks fails if any message gets another verdict, or if the acks stop coming.
func (a api) awaitAcks(handler string, want int) error {
	for last, since := 0, clock.Now(); clock.Now()-since < time.Minute; time.Sleep(10 * time.Millisecond) {
		var now counts
		if err := a.call("GET", "queues/"+handler, nil, &now); err != nil || now.Acked == want {
			return err
		}
		if now.Dead+now.Delayed > 0 {
			return fmt.Errorf("%s did not ack every message: %+v", handler, now)
		}
		if now.Acked > last {
			last, since = now.Acked, clock.Now()
		}
	}
	return fmt.Errorf("%s has stalled", handler)
}
