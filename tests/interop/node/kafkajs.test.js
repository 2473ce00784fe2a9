// KafkaJS: records there and back, gzip (its only codec), a group, and a broker that is killed.
const assert = require("node:assert/strict");
const { Buffer } = require("node:buffer");
const { spawn } = require("node:child_process");
const { randomUUID } = require("node:crypto");
const { test } = require("node:test");
const { setTimeout: sleep } = require("node:timers/promises");

process.env.KAFKAJS_NO_PARTITIONER_WARNING = "1";
const { CompressionTypes, Kafka, logLevel } = require("kafkajs");

const PATIENCE = 20_000; // milliseconds; only a failing test waits this long
const kafka = new Kafka({ brokers: [process.env.KAFKA_BOOTSTRAP], logLevel: logLevel.NOTHING });

const unique = () => `interop-js-${randomUUID()}`;
const numbers = (count) => Array.from({ length: count }, (_, number) => number);

async function eventually(what, condition) {
  for (const deadline = Date.now() + PATIENCE; !(await condition()); await sleep(10)) {
    assert(Date.now() < deadline, `gave up waiting for ${what}`);
  }
}

/** Connects the client until the test ends. */
async function connected(t, client) {
  t.after(() => client.disconnect());
  await client.connect();
  return client;
}

async function newTopic(t, numPartitions) {
  const [topic, admin] = [unique(), await connected(t, kafka.admin())];
  // KafkaJS's own wait gives up if Apache Kafka does not know the topic at the first asking.
  await admin.createTopics({ topics: [{ topic, numPartitions }], waitForLeaders: false });
  await eventually("the topic", async () => (await admin.listTopics()).includes(topic));
  return topic;
}

async function join(t, topic, options, onRecord) {
  // A consumer notices a rebalance, or its own end, only between fetches, by default of 5 s.
  const consumer = await connected(t, kafka.consumer({ maxWaitTimeInMs: 200, ...options }));
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({ eachMessage: async (got) => onRecord(got, consumer) });
  return consumer;
}

/** All that the topic holds, in order of partition. */
async function read(t, topic) {
  const ends = await (await connected(t, kafka.admin())).fetchTopicOffsets(topic);
  const count = ends.reduce((sum, { high }) => sum + Number(high), 0);
  const records = [];
  await join(t, topic, { groupId: unique() }, ({ partition, message }) =>
    records.push({ partition, ...message }),
  );
  await eventually("every record", () => records.length >= count);
  return records.sort((a, b) => a.partition - b.partition);
}

const readValues = async (t, topic) => (await read(t, topic)).map(({ value }) => String(value));

test("keys, headers, nulls and chosen partitions come back", async (t) => {
  const [topic, bytes] = [await newTopic(t, 3), (text) => Buffer.from(text)];
  const headers = { twice: [bytes("1"), bytes("2")], binary: bytes([0, 255]) };
  const messages = [
    { partition: 0, key: null, value: bytes("no key"), headers: {} },
    { partition: 1, key: bytes("key"), value: bytes("größe"), headers },
    { partition: 2, key: bytes("null value"), value: null, headers: {} },
    { partition: 2, key: bytes(""), value: bytes(""), headers: {} },
  ];
  await (await connected(t, kafka.producer())).send({ topic, messages });
  const received = await read(t, topic);
  assert.deepEqual(
    received.map(({ partition, key, value, headers }) => ({ partition, key, value, headers })),
    messages,
  );
});

test("compressed records come back from a topic made on first use", async (t) => {
  const [topic, values] = [unique(), numbers(100).map((number) => `${number} `.repeat(200))];
  const messages = values.map((value) => ({ value }));
  const producer = await connected(t, kafka.producer());
  await producer.send({ topic, messages, compression: CompressionTypes.GZIP });
  assert.deepEqual(await readValues(t, topic), values);
});

test("a group grows and shrinks with nothing lost", async (t) => {
  const partitions = numbers(6);
  const [topic, groupId] = [await newTopic(t, partitions.length), unique()];
  const producer = await connected(t, kafka.producer());
  const owners = []; // who last received from each partition
  const timesReceived = new Map();
  const sentBetweenRebalances = [];
  let sent = 0;

  const member = () =>
    join(t, topic, { groupId, heartbeatInterval: 200 }, ({ partition, message }, consumer) => {
      const value = String(message.value);
      owners[partition] = consumer;
      timesReceived.set(value, (timesReceived.get(value) ?? 0) + 1);
    });

  async function sendRound() {
    const messages = partitions.map((partition) => ({ partition, value: String(sent++) }));
    await producer.send({ topic, messages });
    return messages;
  }

  /** Keeps records flowing until these members have equal shares, and nothing is missing. */
  async function settleOn(...members) {
    const share = (consumer) => owners.filter((owner) => owner === consumer).length;
    await eventually("equal shares", async () => {
      await sendRound();
      return members.every((consumer) => share(consumer) === partitions.length / members.length);
    });
    sentBetweenRebalances.push(...(await sendRound()));
    await eventually("every record", () => timesReceived.size === sent);
    // A rebalance may repeat records in flight. One that came between rebalances comes again only
    // if a commit was lost, or if two members hold its partition.
    assert.deepEqual(
      sentBetweenRebalances.filter(({ value }) => timesReceived.get(value) > 1),
      [],
    );
  }

  const first = await member();
  await settleOn(first);
  const [second, third] = await Promise.all([member(), member()]);
  await settleOn(first, second, third);
  await Promise.all([first.disconnect(), second.disconnect()]);
  await settleOn(third);
});

test("an idempotent producer neither loses nor repeats when the broker is killed", async (t) => {
  const topic = await newTopic(t, 1);
  const producer = await connected(t, kafka.producer({ idempotent: true }));
  let sent = 0;
  // One at a time: KafkaJS keeps its sequence numbers straight only with one request in flight.
  const send = () => producer.send({ topic, messages: [{ value: String(sent++) }] });

  while (sent < 100) await send();
  const crash = spawn(process.env.BROKER_CONTROL, ["crash"], { stdio: "inherit" });
  while (crash.exitCode === null) await send();
  assert.equal(crash.exitCode, 0);
  for (const last = sent + 100; sent < last; ) await send();
  assert.deepEqual(await readValues(t, topic), numbers(sent).map(String));
});
