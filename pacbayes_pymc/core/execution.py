"""Seeds, progress bars and executors: how long work is run, whatever the work is."""

import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from importlib.util import find_spec
from numbers import Integral
from typing import Any, TypeVar, cast

import cloudpickle
import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from pacbayes_pymc.core.threads import on_all_cores
from pacbayes_pymc.errors import PacBayesError

Result = TypeVar("Result")
RandomSeed = int | Sequence[int] | np.random.Generator | np.random.RandomState | None


@dataclass(frozen=True)
class Seed:
    """Names independent random streams, so that no result depends on the order of the work."""

    entropy: int
    path: tuple[int, ...] = ()

    @classmethod
    def of(cls, random_seed: "RandomSeed | Seed") -> "Seed":
        """Read a user's `random_seed`."""
        if isinstance(random_seed, Seed):
            return random_seed
        if isinstance(random_seed, np.random.Generator | np.random.RandomState):
            return cls(int.from_bytes(random_seed.bytes(16), "little"))
        if isinstance(random_seed, Integral) and int(random_seed) >= 0:
            return cls(int(random_seed))
        try:
            return cls.of(np.random.default_rng(random_seed))
        except (TypeError, ValueError):
            raise PacBayesError(
                "random_seed must be None, a whole number of at least 0 or a NumPy Generator, but "
                f"is {random_seed!r}."
            ) from None

    def child(self, *keys: str | int) -> "Seed":
        """Return the stream with this name."""
        words = [int.from_bytes(repr(key).encode(), "little") for key in keys]
        return Seed(self.entropy, (*self.path, *words))

    def rng(self, *keys: str | int) -> np.random.Generator:
        """Return a new generator at the start of the stream with this name."""
        path = self.child(*keys).path
        return np.random.default_rng(np.random.SeedSequence(self.entropy, spawn_key=path))


@dataclass(eq=False)
class Runner:
    """Runs jobs in order or on an executor, and reports while `showing` is active."""

    executor: Executor | None = None
    _progress: Progress | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.executor is not None and not hasattr(self.executor, "submit"):
            raise PacBayesError(
                "executor must be a concurrent.futures executor, or None, but is "
                f"{self.executor!r}."
            )

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Runner, ()

    @property
    def pickles(self) -> bool:
        """Whether the jobs are copied to other processes."""
        return not isinstance(self.executor, ThreadPoolExecutor | None)

    @contextmanager
    def showing(self, description: str, total: int, visible: bool) -> Iterator[None]:
        """Show a bar of `total` steps. Afterwards the runner lets go of the user's executor."""
        try:
            console = Console(stderr=True)
            # In a notebook without widgets, each refresh would show a warning in place of the bar.
            if not visible or (console.is_jupyter and not find_spec("ipywidgets")):
                yield
                return
            columns = (
                TextColumn("{task.description}", markup=False),
                BarColumn(),
                TimeElapsedColumn(),
                TextColumn("{task.fields[status]}", markup=False),
            )
            with Progress(*columns, console=console, redirect_stdout=False) as bar:
                self._progress = bar
                task = bar.add_task(description, total=total, status="")
                yield
                bar.update(task, completed=total, status="")
        finally:
            self._progress = self.executor = None

    def report(self, status: str | None = None, advance: float = 0) -> None:
        """Move the bar on, or say what is being done."""
        if (bar := self._progress) is not None:
            fields: dict[str, Any] = {} if status is None else {"status": status}
            bar.update(bar.task_ids[0], advance=advance, **fields)

    def by_name(
        self, jobs: Mapping[str, Callable[[], Result]], away: Sequence[str], advance: float = 0
    ) -> dict[str, Result]:
        """Run some jobs `away` if there are other processes, and the rest here."""
        away = away if self.pickles else ()
        found = dict(zip(away, self.map([jobs[name] for name in away], advance), strict=True))
        for name in jobs:
            if name not in found:
                found[name] = jobs[name]()
                self.report(advance=advance)
        return {name: found[name] for name in jobs}

    def map(
        self, jobs: Sequence[Callable[[], Result]], advance: float = 0, threads: bool = False
    ) -> list[Result]:
        """Return the jobs' results in order, moving the bar by `advance` after each.

        `threads` says that threads would pay, should the user have given no executor.
        """
        if threads and self.executor is None:
            found = on_all_cores(jobs)
            self.report(advance=advance * len(jobs))
            return found
        futures: list[Future] = []
        if self.executor is not None and self.pickles:
            futures = [self.executor.submit(_run_pickled, *own) for own in _pickled(jobs)]
        elif self.executor is not None:
            futures = [self.executor.submit(job) for job in jobs]
        calls: Sequence[Callable[[], Any]] = [future.result for future in futures] or jobs
        results = []
        try:
            for call in calls:
                results.append(pickle.loads(call()) if self.pickles else call())
                self.report(advance=advance)
        finally:
            for future in futures:
                if not future.done():
                    future.cancel()
        return results


def _pickled(jobs: Sequence[Callable[[], Any]]) -> Iterator[tuple[bytes, bytes]]:
    """Yield each job's function and arguments. Jobs often share the former, and it is large.

    cloudpickle carries closures and PyMC models to a worker and back, which pickle cannot.
    """
    function, pickled = None, b""
    for job in map(partial, jobs):
        if job.func != function:
            function, pickled = job.func, cloudpickle.dumps(job.func)
        yield pickled, cloudpickle.dumps((job.args, job.keywords))


# A worker keeps the last function, and with it the graphs that were built for its models.
_function_in = lru_cache(maxsize=1)(pickle.loads)


def _run_pickled(function: bytes, arguments: bytes) -> bytes:
    given, options = pickle.loads(arguments)
    return cloudpickle.dumps(_function_in(function)(*given, **options))


def lazy(function: Callable[[Any], Result]) -> Result:
    """A `cached_property` that type checkers accept in place of a base class's plain attribute."""
    return cast(Result, cached_property(function))


class HoldsClosures:
    """Pickles by cloudpickle, which alone can carry closures to another process."""

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))
