"""One thread runs all models, a step at a time, so that each step has every core."""

import abc
import asyncio
import collections
import contextlib
import threading
import time
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar

from .._generator import Generator
from ..encoders import PACK_TOKENS, EncoderModel, Item
from ..encoders._modules import Floats
from ..text import Prompt, Reply, ReplyReader

_News = TypeVar("_News")


class Job(Generic[_News]):
    """One HTTP request's work. The engine's thread posts its news, and the event loop reads it."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._news: asyncio.Queue[_News | Exception] = asyncio.Queue()
        self.is_cancelled = False  # Either side sets it, and nobody clears it.
        self.submitted = self.started = time.perf_counter()

    def cancel(self) -> None:
        self.is_cancelled = True

    def post(self, news: _News | Exception) -> None:
        self.is_cancelled |= isinstance(news, Exception)
        with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            self._loop.call_soon_threadsafe(self._news.put_nowait, news)

    async def next(self) -> _News:
        if not self._news.empty():  # A backlog must not keep the loop from seeing a disconnect.
            await asyncio.sleep(0)
        if isinstance(news := await self._news.get(), Exception):
            raise news
        return news


class Generation(Job[tuple[int, Reply]]):
    """`copies` replies to each prompt. Its news is a piece of a reply, with the reply's index."""

    def __init__(self, prompts: Sequence[Prompt], copies: int) -> None:
        super().__init__()
        self.choices = [(prompt, copy) for prompt in prompts for copy in range(copies)]

    async def pieces(self) -> AsyncIterator[tuple[int, Reply]]:
        unfinished = len(self.choices)
        while unfinished:
            index, piece = await self.next()
            unfinished -= piece.finish is not None
            yield index, piece


class Encoding(Job[list[Floats]]):
    """Its only news is a row for each item."""

    def __init__(self, items: Sequence[Item]) -> None:
        super().__init__()
        self.items = items
        self.packed = 0
        self.rows: list[Floats] = []


class Lane(abc.ABC):
    """One model's work. Only the engine's thread calls its methods, but any may read `jobs`."""

    seconds = 0.0  # Of the engine's time, which is shared out by this.

    @property
    @abc.abstractmethod
    def jobs(self) -> list[Job[Any]]:
        """One for each reply or each batch that is unfinished."""

    @abc.abstractmethod
    def add(self, job: Any) -> None: ...

    @abc.abstractmethod
    def drop_cancelled(self) -> None: ...

    @abc.abstractmethod
    def step(self) -> None: ...


class GenerationLane(Lane):
    def __init__(self, generator: Generator) -> None:
        self.model = generator
        self._running: dict[int, tuple[Generation, int, ReplyReader]] = {}

    @property
    def jobs(self) -> list[Job[Any]]:
        return [job for job, _, _ in list(self._running.values())]

    def add(self, job: Generation) -> None:
        job.started = time.perf_counter()
        for index, (prompt, copy) in enumerate(job.choices):
            options, reader = prompt.start(copy)
            request = self.model.add(prompt.tokens, prompt.max_new_tokens, **options)
            self._running[request] = job, index, reader

    def _drop(self, request: int) -> None:
        del self._running[request]
        self.model.cancel(request)

    def drop_cancelled(self) -> None:
        for request in [key for key, (job, _, _) in self._running.items() if job.is_cancelled]:
            self._drop(request)

    def step(self) -> None:
        for update in self.model.step():
            job, index, reader = self._running[update.request]
            try:
                piece = reader.read(update)
            except Exception as error:  # The other requests go on.
                job.post(error)
                continue
            if piece.finish:
                self._drop(update.request)
            job.post((index, piece))


class EncodingLane(Lane):
    """A pack takes texts from all jobs in turn, so that a small job never waits for a large one."""

    def __init__(self, model: EncoderModel) -> None:
        self.model = model
        self._queue: collections.deque[Encoding] = collections.deque()

    @property
    def jobs(self) -> list[Job[Any]]:
        return list(self._queue)

    def add(self, job: Encoding) -> None:
        self._queue.append(job)

    def drop_cancelled(self) -> None:
        self._queue = collections.deque(job for job in self._queue if not job.is_cancelled)

    def _next_pack(self) -> list[tuple[Encoding, Item]]:
        pack: list[tuple[Encoding, Item]] = []
        tokens = 0
        while self._queue:
            job = self._queue[0]
            item = job.items[job.packed]
            tokens += len(item.tokens)
            if pack and tokens > PACK_TOKENS:
                break
            if job.packed == 0:
                job.started = time.perf_counter()
            pack.append((job, item))
            job.packed += 1
            self._queue.popleft()
            if job.packed < len(job.items):
                self._queue.append(job)
        return pack

    def _run(self, pack: list[tuple[Encoding, Item]]) -> None:
        try:
            rows = self.model.run([item for _, item in pack])
        except Exception as error:
            if len(pack) == 1:
                return pack[0][0].post(error)
            for each in pack:  # To find whose fault it was.
                self._run([each])
            return
        for (job, _), row in zip(pack, rows, strict=True):
            job.rows.append(row)
            if len(job.rows) == len(job.items):
                job.post(job.rows)

    def step(self) -> None:
        self._run(self._next_pack())


class Engine:
    """It gives the next step to the busy model that has had the least time."""

    def __init__(self, lanes: Sequence[Lane]) -> None:
        self._lanes = lanes
        self._thread = ThreadPoolExecutor(1, "tilewright-engine")
        self._lock = threading.Lock()
        self._inbox: list[tuple[Lane, Job[Any]]] = []  # Under the lock, like the next.
        self._is_running = False

    def submit(self, lane: Lane, job: Job[Any]) -> None:
        with self._lock:
            self._inbox.append((lane, job))
            if not self._is_running:
                self._thread.submit(self._run)
                self._is_running = True

    def _run(self) -> None:
        busy: list[Lane] = []
        while True:
            with self._lock:
                arrivals, self._inbox = self._inbox, []
                if not arrivals and not busy:
                    self._is_running = False
                    return
            now = min((lane.seconds for lane in busy), default=0.0)
            for lane, job in arrivals:
                if lane not in busy:  # Being idle earns it nothing.
                    lane.seconds = now
                try:
                    lane.add(job)
                except Exception as error:
                    job.post(error)
            for lane in self._lanes:
                lane.drop_cancelled()
            if busy := [lane for lane in self._lanes if lane.jobs]:
                self._step(min(busy, key=lambda lane: lane.seconds))

    @staticmethod
    def _step(lane: Lane) -> None:
        start = time.perf_counter()
        try:
            lane.step()
        except BaseException as error:  # A panic in a library written in Rust is no Exception.
            for job in lane.jobs:
                job.post(error if isinstance(error, Exception) else RuntimeError(repr(error)))
        lane.seconds += time.perf_counter() - start
