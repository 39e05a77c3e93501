"""Runs one request with confluent-kafka, which wraps librdkafka."""

import threading
from typing import cast

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource
from confluent_kafka.cimpl import NewPartitions, NewTopic

from protocol import Request, emit, encode, headers_of, serve


def produce(request: Request) -> None:
    """Send the records, and fail unless all are delivered."""
    producer = Producer({"bootstrap.servers": request["addr"], "compression.type": request["codec"]})
    outcomes: list[KafkaError | None] = []
    for record in request["records"]:
        producer.produce(
            request["topic"],
            key=encode(record["key"]),
            value=encode(record["value"]),
            headers=[*headers_of(record)],
            on_delivery=lambda error, _: outcomes.append(error),
        )
    producer.flush()
    for error in outcomes:
        if error is not None:
            raise KafkaException(error)


def consume(request: Request, stop: threading.Event) -> None:
    """Print records until told to stop. Closing commits."""
    consumer = Consumer(
        {"bootstrap.servers": request["addr"], "group.id": request["group"], "auto.offset.reset": "earliest"}
    )
    consumer.subscribe([request["topic"]])
    while not stop.is_set():
        message = consumer.poll(0.1)
        if message is None:
            continue
        if message.error():
            raise KafkaException(message.error())
        headers = cast("list[tuple[str, bytes]]", message.headers() or [])
        emit(message.partition(), message.offset(), message.key(), message.value(), headers)
    consumer.close()


def administer(request: Request) -> object:
    """Make one admin call, and return its answer."""
    admin = AdminClient({"bootstrap.servers": request["addr"]})
    topic, key, value = request["topic"], request["key"], request["value"]
    match request["op"]:
        case "create":
            admin.create_topics([NewTopic(topic, request["partitions"], config={key: value})])[topic].result()
        case "grow":
            admin.create_partitions([NewPartitions(topic, request["partitions"])])[topic].result()
        case "set":
            change = ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
            resource = ConfigResource("topic", topic, incremental_configs=[change])
            admin.incremental_alter_configs([resource])[resource].result()
        case "config":
            resource = ConfigResource("topic", topic)
            return admin.describe_configs([resource])[resource].result()[key].value
        case "topics":
            return {name: len(found.partitions) for name, found in admin.list_topics().topics.items()}
        case "delete":
            admin.delete_topics([topic])[topic].result()
        case op:
            raise ValueError(f"unknown op {op!r}")
    return None


if __name__ == "__main__":
    serve(produce, consume, administer)
