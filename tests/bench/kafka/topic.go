package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"verdict/bench/command"
	"verdict/bench/report"
)

// A topic lasts for one measurement.
type topic struct {
	addr, name string
	partitions int
}

// onNewTopic gives mode a topic that is ready for it, and deletes the topic afterwards.
func onNewTopic(mode func(topic, options) ([]report.Figure, error)) func(options) ([]report.Figure, error) {
	return func(o options) (figures []report.Figure, err error) {
		t := topic{o.addr, fmt.Sprintf("bench-%d-%d", time.Now().Unix(), os.Getpid()), o.partitions}
		admin, err := dial(t.addr)
		if err != nil {
			return nil, err
		}
		defer admin.socket.Close()
		if err := t.create(admin, o.config); err != nil {
			return nil, command.Blame("creating the topic", err)
		}
		if err = whileStarting(t.probe); err == nil {
			figures, err = mode(t, o)
		}
		return figures, errors.Join(err, command.Blame("deleting the topic", t.delete(admin)))
	}
}

func (t topic) create(admin *conn, config map[string]string) error {
	wanted := kmsg.CreateTopicsRequestTopic{Topic: t.name, NumPartitions: int32(t.partitions), ReplicationFactor: 1}
	for name, value := range config {
		wanted.Configs = append(wanted.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, wanted)
	var response kmsg.CreateTopicsResponse
	err := admin.call(request, &response)
	for _, answer := range response.Topics {
		err = errors.Join(err, refusal(answer.ErrorCode, answer.ErrorMessage))
	}
	return err
}

// probe fails until every partition is served. Kafka confirms a topic before it has made the logs.
func (t topic) probe() error {
	c, err := newConsumer(t)
	if err != nil {
		return err
	}
	defer c.conn.socket.Close()
	for partition := range t.partitions {
		c.cursors[int32(partition)] = &cursor{}
	}
	return c.fetch(0)
}

func (t topic) delete(admin *conn) error {
	request := kmsg.NewPtrDeleteTopicsRequest()
	request.TopicNames = []string{t.name}
	var response kmsg.DeleteTopicsResponse
	err := admin.call(request, &response)
	for _, answer := range response.Topics {
		err = errors.Join(err, refusal(answer.ErrorCode, answer.ErrorMessage))
	}
	return err
}
