"""Produces, consumes and commits with librdkafka, as witness.go describes."""

import itertools
import json
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

ADDRS, TOPIC, PARTITIONS = sys.argv[1], sys.argv[2], int(sys.argv[3])
STOP = threading.Event()
PRINTING = threading.Lock()
# librdkafka soon stops retrying a commit, so on Kafka too one may fail while its coordinator moves.
COORDINATOR_MOVING = {
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
}


def note(**event: object) -> None:
    """Print an event."""
    with PRINTING:
        print(json.dumps(event), flush=True)


def note_message(kind: str, error: KafkaError | None, message: Message) -> None:
    """Note a record that was acknowledged or read, or the error in its place."""
    if error is not None:
        note(Kind="error", Note=f"{kind}: {error}")
        return
    number, offset = int(message.value() or -1), message.offset()
    if kind == "ack" and offset == 0 and number >= PARTITIONS:
        return  # librdkafka lost the reply, and took a later one as proof. Only the consumer learns the offset.
    note(Kind=kind, Partition=f"{TOPIC}-{message.partition()}", Record={"Number": number}, Offset=offset)


def note_commits(kind: str, commits: list[TopicPartition]) -> None:
    """Note a step of a commit. librdkafka has a number of its own for no offset."""
    for commit in commits:
        if commit.error is not None:
            raise KafkaException(commit.error)
        note(Kind=kind, Partition=f"{TOPIC}-{commit.partition}", Group=TOPIC, Offset=max(commit.offset, -1))


def produce() -> None:
    """Send records until told to stop."""
    producer = Producer({"bootstrap.servers": ADDRS, "socket.timeout.ms": 2000, "enable.idempotence": True})
    for number in itertools.takewhile(lambda _: not STOP.is_set(), itertools.count()):
        partition = number % PARTITIONS
        note(Kind="send", Partition=f"{TOPIC}-{partition}", Record={"Number": number})
        producer.produce(TOPIC, str(number), partition=partition, on_delivery=lambda e, m: note_message("ack", e, m))
        producer.poll(0)
        time.sleep(0.003)
    producer.flush()


def read_and_commit(consumer: Consumer, tried: dict[int, int]) -> None:
    """Take one lot of records. Tried has the highest commits so far, since they must not fall after a rebalance."""
    messages = consumer.consume(10_000, 0.05)
    for message in messages:
        note_message("read", message.error(), message)
        partition, offset = message.partition(), message.offset()
        if message.error() is None and partition is not None and offset is not None:
            tried[partition] = max(tried.get(partition, 0), offset + 1)
    if messages and tried:
        commits = [TopicPartition(TOPIC, partition, offset) for partition, offset in tried.items()]
        note_commits("commit", commits)
        note_commits("committed", consumer.commit(offsets=commits, asynchronous=False))
        note_commits("fetch-commit", consumer.committed([TopicPartition(TOPIC, p) for p in tried], timeout=60))


def consume() -> None:
    """Read and commit until told to stop."""
    consumer = Consumer(
        {
            "bootstrap.servers": ADDRS,
            "socket.timeout.ms": 2000,
            "group.id": TOPIC,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
        }
    )
    consumer.subscribe([TOPIC])
    tried: dict[int, int] = {}
    while not STOP.is_set():
        try:
            read_and_commit(consumer, tried)
        except KafkaException as error:
            note(Kind="fault" if error.args[0].code() in COORDINATOR_MOVING else "error", Note=f"commit: {error}")
    consumer.close()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: STOP.set())
    with ThreadPoolExecutor() as pool:
        tasks = [pool.submit(produce), pool.submit(consume)]
        for task in tasks:
            task.add_done_callback(lambda _: STOP.set())
        for task in tasks:
            task.result()
