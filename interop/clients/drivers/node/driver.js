// Runs one request with KafkaJS. The protocol is described in driver.go.

import { once } from "node:events";
import process from "node:process";
import { json } from "node:stream/consumers";
import kafkajs from "kafkajs";
import { visit } from "./visit.js";

/**
 * @typedef {object} Message
 * @property {string | null} key
 * @property {string | null} value
 * @property {{key: string, value: string}[] | null} headers
 */

/**
 * @typedef {object} Request
 * @property {string} addr
 * @property {string} op
 * @property {string} topic
 * @property {string} group
 * @property {"none" | "gzip"} codec
 * @property {Message[]} records
 * @property {number} partitions
 * @property {string} target
 * @property {number} count
 * @property {string} key
 * @property {string} value
 * @property {import("./visit.js").Visit[]} visits
 */

/** @param {unknown} answer */
function print(answer) {
  process.stdout.write(`${JSON.stringify(answer ?? null)}\n`);
}

/**
 * @param {kafkajs.Producer} producer
 * @param {Request} request
 */
async function produce(producer, { topic, codec, records }) {
  await producer.connect();
  await producer.send({
    topic,
    compression: { none: kafkajs.CompressionTypes.None, gzip: kafkajs.CompressionTypes.GZIP }[codec],
    messages: records.map(({ key, value, headers }) => ({
      key,
      value,
      headers: Object.fromEntries((headers ?? []).map((header) => [header.key, header.value])),
    })),
  });
  await producer.disconnect();
}

/**
 * @param {kafkajs.Consumer} consumer
 * @param {Request} request
 */
async function consume(consumer, { topic }) {
  const stop = once(process, "SIGTERM");
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({
    eachMessage: async ({ partition, message }) =>
      print({
        partition,
        offset: Number(message.offset),
        key: message.key?.toString(),
        value: message.value?.toString(),
        headers: Object.entries(message.headers ?? {}).map(([key, value]) => ({ key, value: String(value) })),
      }),
  });
  await stop;
  await consumer.disconnect();
  process.exit(); // After a broker has restarted, KafkaJS can leave a socket open.
}

/**
 * Copies records in transactions, as Copier in clients.go describes. KafkaJS reads only committed records by default.
 * @param {kafkajs.Kafka} kafka
 * @param {Request} request
 */
async function copy(kafka, { topic, group, target, count }) {
  const consumer = kafka.consumer({ groupId: group, maxWaitTimeInMs: 100 });
  /** @type {kafkajs.KafkaMessage[]} */
  const read = [];
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  await new Promise((resolve, reject) => {
    consumer
      .run({ autoCommit: false, eachMessage: async ({ message }) => void (read.push(message) === count && resolve(0)) })
      .catch(reject);
  });

  /** @param {kafkajs.Producer} producer */
  async function write(producer) {
    await producer.connect();
    const transaction = await producer.transaction();
    await transaction.send({ topic: target, messages: read.map(({ value }) => ({ value })) });
    return transaction;
  }
  const [zombie, producer] = [1, 2].map(() => kafka.producer({ transactionalId: topic, idempotent: true }));
  const fenced = await write(zombie);
  const partitions = [{ partition: 0, offset: String(Number(read[count - 1].offset) + 1) }];
  for (const commit of [false, true]) {
    const transaction = await write(producer);
    await transaction.sendOffsets({ consumerGroupId: group, topics: [{ topic, partitions }] });
    await (commit ? transaction.commit() : transaction.abort());
  }
  const refusal = await fenced.commit().then(() => "", String);
  await Promise.all([consumer, zombie, producer].map((client) => client.disconnect()));
  return refusal;
}

/**
 * @param {kafkajs.Admin} admin
 * @param {Request} request
 * @returns {Promise<unknown>}
 */
async function administer(admin, { op, topic, partitions, key, value }) {
  const resource = { type: kafkajs.ConfigResourceTypes.TOPIC, name: topic };
  const configEntries = [{ name: key, value }];
  switch (op) {
    case "create": {
      const topics = [{ topic, numPartitions: partitions, configEntries }];
      // Waiting for leaders fails at once if Kafka has not yet published the topic.
      if (!(await admin.createTopics({ topics, waitForLeaders: false }))) {
        throw new Error(`topic ${topic} already exists`);
      }
      return null;
    }
    case "grow":
      return admin.createPartitions({ topicPartitions: [{ topic, count: partitions }] });
    case "set":
      return admin.alterConfigs({ resources: [{ ...resource, configEntries }], validateOnly: false });
    case "config": {
      const resources = [{ ...resource, configNames: [key] }];
      const reply = await admin.describeConfigs({ resources, includeSynonyms: false });
      return reply.resources[0].configEntries[0].configValue;
    }
    case "topics": {
      const { topics } = await admin.fetchTopicMetadata();
      return Object.fromEntries(topics.map((found) => [found.name, found.partitions.length]));
    }
    case "delete":
      return admin.deleteTopics({ topics: [topic] });
    default:
      throw new Error(`unknown op ${op}`);
  }
}

const request = /** @type {Request} */ (await json(process.stdin));
/** @type {kafkajs.logCreator} The default logger writes to standard output, which is for answers. */
const logCreator = () => (entry) => process.stderr.write(`${JSON.stringify(entry.log)}\n`);
const kafka = new kafkajs.Kafka({ brokers: [request.addr], logCreator });
if (request.op === "produce") {
  await produce(kafka.producer(), request);
} else if (request.op === "consume") {
  await consume(kafka.consumer({ groupId: request.group }), request);
} else if (request.op === "copy") {
  print(await copy(kafka, request));
} else if (request.op === "visit") {
  print(await Promise.all(request.visits.map((each) => visit(each, logCreator).then(() => "", String))));
  process.exit(); // A visit that failed leaves its sockets open.
} else {
  const admin = kafka.admin();
  await admin.connect();
  print(await administer(admin, request));
  await admin.disconnect();
}
