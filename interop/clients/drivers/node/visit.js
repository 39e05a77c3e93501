// Visits a secured listener, as Visit in visit.go describes.

import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import kafkajs from "kafkajs";

/**
 * @typedef {object} Visit
 * @property {string} addr
 * @property {string} topic
 * @property {number} count
 * @property {number} pauseMillis
 * @property {string} protocol
 * @property {string} authority
 * @property {string} identity
 * @property {string} mechanism
 * @property {string} user
 * @property {string} password
 * @property {string} token
 */

/** @param {Visit} stay */
function login({ protocol, authority, identity, mechanism, user, password, token }) {
  const pem = identity ? readFileSync(identity) : undefined;
  const sasl = /** @type {kafkajs.SASLOptions} */ ({
    mechanism: mechanism.toLowerCase(),
    username: user,
    password,
    oauthBearerProvider: async () => ({ value: token }),
  });
  return {
    ssl: protocol.endsWith("SSL") && { ca: readFileSync(authority), key: pem, cert: pem },
    sasl: mechanism ? sasl : undefined,
  };
}

/**
 * @param {Visit} stay
 * @param {kafkajs.logCreator} logCreator
 */
export async function visit(stay, logCreator) {
  const { addr, topic, count, pauseMillis, user } = stay;
  const kafka = new kafkajs.Kafka({
    brokers: [addr],
    logCreator,
    connectionTimeout: 30000, // The default of a second is too short for many handshakes at once.
    reauthenticationThreshold: 1000, // The default is longer than the tests' sessions.
    retry: { retries: 30, maxRetryTime: 1000 }, // On a busy machine, requests miss such sessions.
    ...login(stay),
  });
  const producer = kafka.producer({ createPartitioner: kafkajs.Partitioners.DefaultPartitioner });
  const send = () => producer.send({ topic, messages: [{ value: user }] });
  await producer.connect();
  await send();

  const consumer = kafka.consumer({ groupId: topic, maxWaitTimeInMs: 500 });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  await new Promise((resolve, reject) => {
    consumer.on(consumer.events.CRASH, ({ payload }) => payload.restart || reject(payload.error));
    /** @type {kafkajs.EachMessageHandler} */
    const eachMessage = async ({ message }) => void (Number(message.offset) === count - 1 && resolve(0));
    const produce = async () => {
      for (let sent = 1; sent < count; sent++) {
        await sleep(pauseMillis);
        await send();
      }
    };
    consumer.run({ eachMessage }).then(produce).catch(reject);
  });
  await Promise.all([consumer.disconnect(), producer.disconnect()]);
}
