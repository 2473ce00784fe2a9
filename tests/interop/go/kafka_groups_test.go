// franz-go in consumer groups of both protocols, judged by who receives which record.
package interop

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const groupPartitions = 6

var quick = kgo.HeartbeatInterval(200 * time.Millisecond)

// A consumer group on a topic of its own.
type group struct {
	t                     *testing.T
	name, topic           string
	producer              *kgo.Client
	sent                  int
	sentBetweenRebalances []*kgo.Record

	mutex         sync.Mutex
	owners        [groupPartitions]*member // who last received from each partition
	timesReceived map[string]int
}

type member struct {
	leave       func()
	assignments atomic.Int32
}

func newGroup(t *testing.T) *group {
	return &group{
		t: t, name: unique(), topic: newTopic(t, groupPartitions), timesReceived: map[string]int{},
		producer: newClient(t, kgo.RecordPartitioner(kgo.ManualPartitioner())),
	}
}

func (g *group) join(options ...kgo.Opt) *member {
	m := &member{}
	client := newClient(g.t, append(options, kgo.ConsumerGroup(g.name), kgo.ConsumeTopics(g.topic),
		kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) {
			m.assignments.Add(1)
		}))...)
	ctx, stop := context.WithCancel(context.Background())
	var polling sync.WaitGroup
	polling.Go(func() {
		for ctx.Err() == nil {
			fetches := client.PollFetches(ctx)
			if err := fetches.Err(); err != nil && !errors.Is(err, context.Canceled) {
				g.t.Error(err)
			}
			g.mutex.Lock()
			for got := range fetches.RecordsAll() {
				g.owners[got.Partition] = m
				g.timesReceived[string(got.Value)]++
			}
			g.mutex.Unlock()
		}
		// By itself the client commits a poll's records only once the next poll has begun.
		if err := client.CommitUncommittedOffsets(context.Background()); err != nil {
			g.t.Log("the last commit:", err)
		}
		client.Close()
	})
	m.leave = func() { stop(); polling.Wait() }
	g.t.Cleanup(m.leave)
	return m
}

// Sends one record to each partition.
func (g *group) sendRound() (records []*kgo.Record) {
	for partition := range int32(groupPartitions) {
		value := []byte(strconv.Itoa(g.sent))
		records = append(records, &kgo.Record{Topic: g.topic, Partition: partition, Value: value})
		g.sent++
	}
	check(g.t, g.producer.ProduceSync(patiently(g.t), records...).FirstErr())
	return records
}

func (g *group) sharesAreEqual(members []*member) bool {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	shares := map[*member]int{}
	for _, owner := range g.owners {
		shares[owner]++
	}
	return !slices.ContainsFunc(members, func(m *member) bool {
		return shares[m] != groupPartitions/len(members)
	})
}

// Keeps records flowing until these members have equal shares, and nothing is missing.
func (g *group) settleOn(members ...*member) {
	g.t.Helper()
	eventually(g.t, "equal shares", func() bool {
		g.sendRound()
		return g.sharesAreEqual(members)
	})
	g.sentBetweenRebalances = append(g.sentBetweenRebalances, g.sendRound()...)
	var times map[string]int
	eventually(g.t, "every record", func() bool {
		g.mutex.Lock()
		defer g.mutex.Unlock()
		times = maps.Clone(g.timesReceived)
		return len(times) == g.sent
	})
	// A rebalance may repeat records in flight. One that came between rebalances comes again only
	// if a commit was lost, or if two members hold its partition.
	for _, record := range g.sentBetweenRebalances {
		equal(g.t, "deliveries of record "+string(record.Value), times[string(record.Value)], 1)
	}
}

func (g *group) growAndShrink(options ...kgo.Opt) {
	first := g.join(options...)
	g.settleOn(first)
	second, third := g.join(options...), g.join(options...)
	g.settleOn(first, second, third)
	first.leave()
	second.leave()
	g.settleOn(third)
}

func TestKafkaACooperativeGroupGrowsAndShrinksWithNothingLost(t *testing.T) {
	g := newGroup(t)
	g.growAndShrink(quick)
	described, err := kadm.NewClient(g.producer).DescribeGroups(patiently(t), g.name)
	check(t, err)
	equal(t, "assignor", described[g.name].Protocol, "cooperative-sticky")
}

func TestKafkaAnEagerGroupGrowsAndShrinksWithNothingLost(t *testing.T) {
	newGroup(t).growAndShrink(quick, kgo.Balancers(kgo.RangeBalancer()))
}

func TestKafkaAGroupThatTheBrokerAssignsGrowsAndShrinksWithNothingLost(t *testing.T) {
	g := newGroup(t)
	g.growAndShrink(kgo.ServerSideBalancer())
	// The client falls back to the classic protocol without a word, and then this finds no group.
	described, err := kadm.NewClient(g.producer).DescribeConsumerGroups(patiently(t), g.name)
	check(t, errors.Join(err, described.Error()))
	equal(t, "assignor", described[g.name].AssignorName, "uniform")
}

func TestKafkaAStaticMemberReturnsToItsPartitionsWithNoRebalance(t *testing.T) {
	g, eager := newGroup(t), kgo.Balancers(kgo.RangeBalancer())
	leader := g.join(quick, eager, kgo.InstanceID("leader"))
	g.settleOn(leader)
	follower := g.join(quick, eager, kgo.InstanceID("follower"))
	g.settleOn(leader, follower)
	leader.leave()
	time.Sleep(time.Second) // five heartbeats, any of which would tell the follower of a rebalance
	g.settleOn(g.join(quick, eager, kgo.InstanceID("leader")), follower)
	equal(t, "the follower's assignments", follower.assignments.Load(), 1)
}
