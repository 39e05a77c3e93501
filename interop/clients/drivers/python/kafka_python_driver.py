"""Runs one request with kafka-python."""

import threading
import time
from contextlib import closing

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.admin import ConfigResource
from kafka.net.sasl.oauth import AbstractTokenProvider

from protocol import Request, Visit, emit, encode, headers_of, serve


def produce(request: Request) -> None:
    """Send the records, and fail unless all are delivered."""
    codec = None if request["codec"] == "none" else request["codec"]
    with closing(KafkaProducer(bootstrap_servers=request["addr"], compression_type=codec)) as producer:
        results = [
            producer.send(request["topic"], key=encode(r["key"]), value=encode(r["value"]), headers=headers_of(r))
            for r in request["records"]
        ]
        for result in results:
            result.get()


def consume(request: Request, stop: threading.Event) -> None:
    """Print records until told to stop. Closing commits."""
    consumer = KafkaConsumer(
        request["topic"], bootstrap_servers=request["addr"], group_id=request["group"], auto_offset_reset="earliest"
    )
    with closing(consumer):
        while not stop.is_set():
            for messages in consumer.poll(timeout_ms=1000).values():
                for message in messages:
                    emit(message.partition, message.offset, message.key, message.value, message.headers)


class FixedToken(AbstractTokenProvider):  # type: ignore[misc]
    """Shows the same token at each login."""

    def __init__(self, value: str) -> None:
        """Keep the token."""
        self.value = value

    def token(self) -> str:
        """Return the token."""
        return self.value


def visit(stay: Visit) -> None:
    """Send each record once the one before has been read."""
    login = {
        "bootstrap_servers": stay["addr"],
        "security_protocol": stay["protocol"],
        "ssl_cafile": stay["authority"],
        "ssl_certfile": stay["identity"] or None,
        "sasl_mechanism": stay["mechanism"] or None,
        "sasl_plain_username": stay["user"],
        "sasl_plain_password": stay["password"],
        "sasl_oauth_token_provider": FixedToken(stay["token"]),
    }
    member = login | {"group_id": stay["topic"], "auto_offset_reset": "earliest", "enable_auto_commit": False}
    with closing(KafkaProducer(**login)) as producer, closing(KafkaConsumer(stay["topic"], **member)) as consumer:
        for offset in range(stay["count"]):
            if offset:
                time.sleep(stay["pauseMillis"] / 1000)
            producer.send(stay["topic"], encode(stay["user"])).get()
            next(message for message in consumer if message.offset == offset)
        consumer.commit()


def administer(request: Request) -> object:
    """Make one admin call, and return its answer."""
    topic, key, value = request["topic"], request["key"], request["value"]
    with closing(KafkaAdminClient(bootstrap_servers=request["addr"])) as admin:
        match request["op"]:
            case "create":
                admin.create_topics({topic: {"num_partitions": request["partitions"], "configs": {key: value}}})
            case "grow":
                admin.create_partitions({topic: request["partitions"]})
            case "set":
                admin.alter_configs([ConfigResource("topic", topic, {key: value})])
            case "config":
                return admin.describe_configs([ConfigResource("topic", topic)])["topic"][topic][key]["value"]
            case "topics":
                return {found["name"]: len(found["partitions"]) for found in admin.describe_topics()}
            case "delete":
                admin.delete_topics([topic])
            case op:
                raise ValueError(f"unknown op {op!r}")
    return None


if __name__ == "__main__":
    serve(produce, consume, visit, administer)
