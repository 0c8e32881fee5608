"""The transactional producer. After any error or timeout it is closed, never reused."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Collection, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import aiokafka
from aiokafka import errors
from aiokafka.client import CoordinationType
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.protocol.transaction import AddPartitionsToTxnRequest, EndTxnRequest

from blendcast.errors import AuthorizationError, BlendcastError, RetriableKafkaError
from blendcast.kafka.client.connection import connect
from blendcast.kafka.client.producer import Producer
from blendcast.kafka.client.protocol import (
    LATEST,
    OPEN_TRANSACTION_HINT,
    DescribeTransactionsRequest,
    TopicPartition,
    raise_for_code,
)
from blendcast.kafka.client.writer import EncodedBatch
from blendcast.settings import Kafka

# aiokafka's sequence numbers become negative after 2**31 records.
MAX_RECORDS_PER_PRODUCER = 2**30
_CONCURRENT_TRANSACTION_RETRIES = 20
_RETRY_SECONDS = 0.02
_MAX_POLL_SECONDS = 0.1

type Offsets = dict[TopicPartition, int]


class TransactionStatus(NamedTuple):
    """What the coordinator stores for a transactional id."""

    state: str  # such as Empty, Ongoing, PrepareCommit or CompleteAbort
    timeout_ms: int
    producer_id: int
    producer_epoch: int


def get_transactional_id(config: Kafka, suffix: int | str) -> str:
    """Return the transactional id of the input partition `suffix`. Starting a producer with it fences."""
    return f"{config.group}-{config.input_topic}-{suffix}"


class TransactionalProducer(Producer):
    """Writes the transactions of one input partition. Call `connect`, then `fence`, before sending.

    `timeout_ms` overrides the `transaction_timeout` setting.
    """

    def __init__(self, config: Kafka, partition: int | str, timeout_ms: int | None = None) -> None:
        self.transactional_id = get_transactional_id(config, partition)
        super().__init__(
            config,
            transactional_id=self.transactional_id,
            transaction_timeout_ms=timeout_ms or config.transaction_timeout,
        )
        self.in_transaction = False
        self.end_offsets: Offsets = {}  # just past the last record sent to each partition
        self._unconfirmed_offsets: Offsets = {}  # `end_offsets` that no marker is known to follow
        self._last_destinations: Collection[TopicPartition] = ()
        self._record_count = 0
        self._has_unanswered_commit = False

    @property
    def needs_renewal(self) -> bool:
        """Whether this producer must not begin another transaction, although the last one succeeded.

        aiokafka resends an unanswered EndTxn. The first copy may still arrive, and commit half of a later
        transaction (KAFKA-17754).
        """
        return self._has_unanswered_commit or self._record_count >= MAX_RECORDS_PER_PRODUCER

    async def connect(self) -> None:
        """Connect without fencing."""
        await connect(self._config, self._client.bootstrap)

    async def fence(self) -> None:
        """Abort the previous owner's open transaction, and make its later writes fail."""
        async with self._guard("fence the previous owner"):
            await self.aiokafka_producer.start()

    async def describe_transaction(self) -> TransactionStatus | None:
        """Return the coordinator's status. None if the id is unknown or the broker lacks the request."""
        async with self._guard("describe the last transaction"):
            while True:
                try:
                    response = await self._send_to_coordinator(
                        DescribeTransactionsRequest(self.transactional_id)
                    )
                    [(error_code, _, state, timeout_ms, _, producer_id, epoch, _)] = response.transactions
                    raise_for_code(error_code)
                    return TransactionStatus(state, timeout_ms, producer_id, epoch)
                except errors.KafkaError as error:
                    if not error.retriable:
                        return None
                await asyncio.sleep(_RETRY_SECONDS)

    async def end_transaction_of(self, status: TransactionStatus, *, commit: bool) -> None:
        """Commit or abort the open transaction of the earlier producer that `status` describes."""
        request = EndTxnRequest(self.transactional_id, status.producer_id, status.producer_epoch, commit)
        async with self._guard("end the previous owner's transaction"):
            raise_for_code((await self._send_to_coordinator(request)).error_code)

    async def find_unstable_partitions(self, partitions: Collection[TopicPartition]) -> Offsets:
        """Return the end offsets of those `partitions` in which any producer's transaction is unfinished."""
        async with self._guard("list the end offsets"):
            await asyncio.gather(
                *map(self.aiokafka_producer.partitions_for, {topic for topic, _ in partitions})
            )
        end_offsets = await self._list_end_offsets(partitions, committed=False)
        return await self._select_unstable(end_offsets)

    async def wait_until_stable(self, end_offsets: Offsets) -> None:
        """Wait until every transaction that wrote before `end_offsets` has its marker."""
        deadline = time.monotonic() + self._config.timeout_seconds
        poll_seconds = 0.001
        while end_offsets := await self._select_unstable(end_offsets):
            if time.monotonic() > deadline:
                topic, partition = next(iter(end_offsets))
                message = f"an unfinished transaction holds partition {partition} of {topic} back"
                raise RetriableKafkaError(message, OPEN_TRANSACTION_HINT)
            if poll_seconds >= _MAX_POLL_SECONDS:
                self._client.force_metadata_update()  # a deposed leader receives no markers
            await asyncio.sleep(poll_seconds)
            poll_seconds = min(1.5 * poll_seconds, _MAX_POLL_SECONDS)

    async def wait_for_markers(self) -> None:
        """Wait for the markers of this producer's last transaction, unless a new one is open."""
        if not self.in_transaction:
            await self.wait_until_stable(self._unconfirmed_offsets)
            self._unconfirmed_offsets = {}

    async def begin(self, partitions: Collection[TopicPartition] = ()) -> None:
        """Begin a transaction unless one is open, and add `partitions` to it.

        It first waits for the markers of the previous transaction. If the broker had lost one, the outcome of
        this transaction would also decide that transaction's records.
        """
        if not self.in_transaction:
            await self.wait_for_markers()
            async with self._guard("begin a transaction"):
                await self.aiokafka_producer.begin_transaction()
            self.in_transaction = True
        for partition in partitions:
            self.aiokafka_producer._txn_manager.maybe_add_partition_to_txn(
                aiokafka.TopicPartition(*partition)
            )

    async def begin_early(self) -> None:
        """Begin a transaction on the partitions of the last one, so that its records need not wait for that.

        It blocks no reader while it is empty. A commit must follow before `transaction_timeout`.
        """
        await self.begin(self._last_destinations)

    async def send(self, batches: Mapping[TopicPartition, Sequence[EncodedBatch]]) -> None:
        """Add `batches` to the open transaction, or to a new one, and wait for their acknowledgements."""
        await self.begin()
        self._last_destinations = list(batches)
        # Send one batch to each partition at a time, so that one request adds them all to the transaction.
        for row in zip_longest(*batches.values()):
            async with self._guard("send"):
                receipts = [
                    (destination, batch.record_count(), await self._enqueue(destination, batch))
                    for destination, batch in zip(batches, row, strict=True)
                    if batch
                ]
                await self._check_receipts(receipts)

    async def commit(self) -> None:
        async with self._guard("commit"):
            await self.aiokafka_producer.commit_transaction()
        self.in_transaction = False

    async def abort(self) -> None:
        async with self._guard("abort"):
            await self.aiokafka_producer.abort_transaction()
        self.in_transaction = False

    async def _check_receipts(self, receipts: list[tuple[TopicPartition, int, Awaitable[Any]]]) -> None:
        """aiokafka would commit after a send that the broker refused."""
        for destination, record_count, receipt in receipts:
            offset = (await receipt).offset
            if offset < 0:
                raise RetriableKafkaError(
                    f"the broker acknowledged a send to {destination.topic} with no offset"
                )
            self._record_count += record_count
            self.end_offsets[destination] = self._unconfirmed_offsets[destination] = offset + record_count

    async def _select_unstable(self, end_offsets: Offsets) -> Offsets:
        if not end_offsets:
            return {}
        stable_offsets = await self._list_end_offsets(end_offsets, committed=True)
        return {key: offset for key, offset in end_offsets.items() if stable_offsets[key] < offset}

    async def _list_end_offsets(self, partitions: Collection[TopicPartition], *, committed: bool) -> Offsets:
        offsets: Offsets = {}

        async def request_offsets(node: int | None, topics: dict[str, list[tuple[int, int]]]) -> None:
            if node is None or node < 0:
                raise errors.LeaderNotAvailableError
            response = await self._client.send(node, OffsetRequest(-1, int(committed), list(topics.items())))
            for topic, results in response.topics:
                for partition, error_code, _, offset in results:
                    raise_for_code(error_code)
                    offsets[TopicPartition(topic, partition)] = offset

        async with self._guard("list the end offsets"):
            while missing := [key for key in partitions if key not in offsets]:
                requests: defaultdict[int | None, dict[str, list[tuple[int, int]]]] = defaultdict(dict)
                for key in missing:
                    topics = requests[self._client.cluster.leader_for_partition(key)]
                    topics.setdefault(key.topic, []).append((key.partition, LATEST))
                try:
                    await asyncio.gather(*(request_offsets(*request) for request in requests.items()))
                except errors.TopicAuthorizationFailedError:
                    raise
                except errors.KafkaError:
                    await self._client.force_metadata_update()
                    await asyncio.sleep(_RETRY_SECONDS)
        return offsets

    async def _send_to_coordinator(self, request: Any) -> Any:
        node = await self._client.coordinator_lookup(CoordinationType.TRANSACTION, self.transactional_id)
        return await self._send_unwrapped(node, request)

    async def _send_request(self, node: int, request: Any, **options: Any) -> Any:
        try:
            response = await super()._send_request(node, request, **options)
        except BaseException:
            self._has_unanswered_commit |= isinstance(request, EndTxnRequest)
            raise
        if isinstance(request, AddPartitionsToTxnRequest):
            # The previous transaction completes within a millisecond or two. aiokafka would wait 20 ms.
            for _ in range(_CONCURRENT_TRANSACTION_RETRIES):
                error_codes = (code for _, partitions in response.errors for _, code in partitions)
                if errors.ConcurrentTransactions.errno not in error_codes:
                    break
                await asyncio.sleep(0.001)
                response = await self._send_unwrapped(node, request, **options)
        return response

    def _translate_error(self, action: str, error: BaseException) -> BlendcastError:
        if isinstance(error, errors.TransactionalIdAuthorizationFailed):
            return AuthorizationError(f"use the transactional id {self.transactional_id}")
        if isinstance(error, errors.InvalidTransactionTimeout):
            return BlendcastError(
                f"transaction_timeout ({self._config.transaction_timeout // 1000}s) exceeds the brokers' "
                "transaction.max.timeout.ms",
                "lower transaction_timeout, or raise the brokers' limit",
            )
        return super()._translate_error(action, error)
