"""Runs one request with confluent-kafka, which wraps librdkafka."""

import threading
import time
from contextlib import closing
from typing import Any, cast

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, ShareConsumer
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource
from confluent_kafka.cimpl import NewPartitions, NewTopic

from protocol import Request, Visit, emit, encode, headers_of, serve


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


def subscribe(request: Request, *, auto_commit: bool) -> Consumer:
    """Join the group. librdkafka reads only committed records by default."""
    consumer = Consumer(
        {
            "bootstrap.servers": request["addr"],
            "group.id": request["group"],
            "group.protocol": request["protocol"],
            "auto.offset.reset": "earliest",
            "enable.auto.commit": auto_commit,
        }
    )
    consumer.subscribe([request["topic"]])
    return consumer


def checked(message: Message) -> Message:
    """Return a message, unless it stands for an error."""
    if message.error():
        raise KafkaException(message.error())
    return message


def show(message: Message) -> None:
    """Print a record."""
    headers = cast("list[tuple[str, bytes]]", checked(message).headers() or [])
    emit(message.partition(), message.offset(), message.key(), message.value(), headers)


def consume(request: Request, stop: threading.Event) -> None:
    """Print records until told to stop. Closing commits."""
    if request["protocol"] == "share":
        share(request, stop)
        return
    consumer = subscribe(request, auto_commit=True)
    while not stop.is_set():
        if (message := consumer.poll(0.1)) is not None:
            show(message)
    consumer.close()


def share(request: Request, stop: threading.Event) -> None:
    """Print and accept the records of a share group until told to stop."""
    with ShareConsumer({"bootstrap.servers": request["addr"], "group.id": request["group"]}) as consumer:
        consumer.subscribe([request["topic"]])
        while not stop.is_set():
            for message in consumer.poll(0.1):
                show(message)
        consumer.commit_sync()


def copy(request: Request) -> str:
    """Copy records in transactions, as Copier in clients.go describes."""
    consumer = subscribe(request, auto_commit=False)
    values: list[bytes | None] = []
    while len(values) < request["count"]:
        if (message := consumer.poll(0.1)) is not None:
            values.append(checked(message).value())

    def start() -> Producer:
        producer = Producer({"bootstrap.servers": request["addr"], "transactional.id": request["topic"]})
        producer.init_transactions()
        return producer

    def write(producer: Producer) -> None:
        producer.begin_transaction()
        for value in values:
            producer.produce(request["target"], value)
        producer.flush()

    zombie = start()
    write(zombie)
    producer = start()
    for end in (producer.abort_transaction, producer.commit_transaction):
        write(producer)
        offsets = consumer.position(consumer.assignment())
        producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata())
        end()
    consumer.close()
    try:
        zombie.commit_transaction()
    except KafkaException as refusal:
        return str(refusal)
    return ""


def is_lost_connection(error: KafkaError) -> bool:
    """Tell whether librdkafka will just connect again. It calls a loss during a login a failure of that."""
    lost = error.name() in {"_TRANSPORT", "_ALL_BROKERS_DOWN"} or "Broker transport failure" in error.str()
    return lost and not error.fatal()


def login(stay: Visit) -> dict[str, Any]:
    """Return the settings with which to reach a secured listener."""
    config = {
        "bootstrap.servers": stay["addr"],
        "security.protocol": stay["protocol"],
        "ssl.ca.location": stay["authority"],
        "ssl.key.location": stay["identity"],
        "ssl.certificate.location": stay["identity"],
        "sasl.mechanism": stay["mechanism"],
    }
    if stay["mechanism"] == "OAUTHBEARER":
        config |= {
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.token.endpoint.url": stay["tokenUrl"],
            "sasl.oauthbearer.client.id": stay["user"],
            "sasl.oauthbearer.client.secret": stay["password"],
        }
    elif stay["mechanism"]:
        config |= {"sasl.username": stay["user"], "sasl.password": stay["password"]}
    return {key: value for key, value in config.items() if value}


def visit(stay: Visit) -> None:
    """Send each record once the one before has been read."""
    errors: list[KafkaError | None] = []
    config = login(stay) | {"error_cb": errors.append}
    producer = Producer(config)

    def check() -> None:
        for error in errors:
            if error is not None and not is_lost_connection(error):
                raise KafkaException(error)

    def send() -> None:
        producer.produce(stay["topic"], stay["user"], on_delivery=lambda error, _: errors.append(error))
        while producer.flush(0.1):
            check()
        check()

    send()
    member = {"group.id": stay["topic"], "auto.offset.reset": "earliest", "enable.auto.commit": False}
    with closing(Consumer(config | member)) as consumer:
        consumer.subscribe([stay["topic"]])
        for offset in range(stay["count"]):
            if offset:
                time.sleep(stay["pauseMillis"] / 1000)
                send()
            while (message := consumer.poll(1)) is None or checked(message).offset() != offset:
                check()
        consumer.commit(asynchronous=False)
    check()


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
    serve(produce, consume, visit, lambda request: copy(request) if request["op"] == "copy" else administer(request))
