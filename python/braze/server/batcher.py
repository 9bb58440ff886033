"""Gathers the rows of all requests into an encoder's batches. What arrives while one batch runs makes the next."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import numpy.typing as npt

from braze.text.rows import Row


@dataclass
class _Job:
    rows: Sequence[Row]
    done: asyncio.Future[npt.NDArray[np.float32]]
    taken: int = 0
    results: list[npt.NDArray[np.float32]] = field(default_factory=list)


class Batcher:
    def __init__(
        self,
        encode: Callable[[list[Row]], npt.NDArray[np.float32]],
        batch_tokens: int,
        on_failure: Callable[[str], None],
    ) -> None:
        """`on_failure` is for when the device runs nothing any more."""
        self.steps = self.running = 0
        self._encode, self._batch_tokens, self._on_failure = encode, batch_tokens, on_failure
        self._thread = ThreadPoolExecutor(1)
        self._jobs: deque[_Job] = deque()
        self._working: asyncio.Task[None] | None = None
        self._probe()  # so that what can't run fails here, and not in a request

    @property
    def waiting(self) -> int:
        return sum(len(job.rows) - job.taken for job in self._jobs if not job.done.done())

    async def encode(self, rows: Sequence[Row]) -> npt.NDArray[np.float32]:
        """If this is cancelled, the rows that haven't run never do."""
        self._jobs.append(job := _Job(rows, asyncio.get_running_loop().create_future()))
        if self._working is None or self._working.done():
            self._working = asyncio.create_task(self._work())
        return await job.done

    async def _work(self) -> None:
        run = asyncio.get_running_loop().run_in_executor
        while batch := self._take():
            self.steps, self.running = self.steps + 1, len(batch)
            try:
                results = await run(self._thread, self._encode, [row for _, row in batch])
            except Exception as failure:  # whatever it is, those who wait must hear of it
                for job, _ in batch:
                    if not job.done.done():
                        job.done.set_exception(failure)
                if lasting := (await asyncio.gather(run(self._thread, self._probe), return_exceptions=True))[0]:
                    self._on_failure(str(lasting))
            else:
                for (job, _), result in zip(batch, results, strict=True):
                    job.results.append(result)
                    if len(job.results) == len(job.rows) and not job.done.done():
                        job.done.set_result(np.stack(job.results))
            self.running = 0

    def _take(self) -> list[tuple[_Job, Row]]:
        """A row of each request in turn, so that a small request doesn't wait for all of a large one."""
        batch, room = [], self._batch_tokens
        while self._jobs:
            job = self._jobs[0]
            if job.done.done() or job.taken == len(job.rows):
                self._jobs.popleft()
            elif (room := room - len((row := job.rows[job.taken]).ids)) < 0:
                break
            else:
                batch.append((job, row))
                job.taken += 1
                self._jobs.rotate(-1)
        return batch

    def _probe(self) -> None:
        self._encode([Row([0], [0])])
