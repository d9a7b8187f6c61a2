"""Ray, Dask and plain PySpark behind the verbs of `rlspark.runtime.current.Tasks`, so that one program runs on all."""

import importlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing
from functools import cache, partial
from itertools import cycle
from operator import call
from typing import Any

from rlspark.runtime.current import Tasks
from scripts.bench import WORKERS, peers

PEERS = ("Ray", "Ray actors", "Dask")


def open_runtime(name: str, workers: int = WORKERS) -> AbstractContextManager[Tasks]:
    if name in _ADAPTERS:
        return closing(_ADAPTERS[name]())
    from rlspark.runtime.context import RLContext

    pipeline = {"rlspark": "direct", "rlspark on Kafka": "kafka"}[name]
    return RLContext(master=f"local[{workers}]", min_workers=workers, startup_timeout=600, pipeline=pipeline)


class Adapter:
    """`sync` takes a list of futures, and values are found only among a task's own arguments."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def map(self, fn: Callable[..., Any], /, *iterables: Iterable[Any]) -> list[Any]:
        return [self.submit(fn, *args) for args in zip(*iterables, strict=False)]

    def worker_ids(self) -> list[str]:
        return [str(worker) for worker in range(WORKERS)]

    def cancel(self, futures: object) -> None:
        """A benchmark that fails ends its process."""

    def usage(self) -> None:
        return None

    @property
    def spark_session(self) -> Any:
        raise NotImplementedError


class RayTasks(Adapter):
    def __init__(self) -> None:
        peers.require_confinement()
        self._ray: Any = importlib.import_module("ray")
        self._ray.init(address="local", num_cpus=WORKERS, include_dashboard=False, log_to_driver=False)
        # Task events serve only the dashboard, and cost time.
        self._remote = cache(self._ray.remote(enable_task_events=False))

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return self._remote(fn).remote(*args, **kwargs)

    def put(self, value: Any) -> Any:
        return self._ray.put(value)

    def sync(self, futures: Any, timeout: float | None = None) -> Any:
        return self._ray.get(futures, timeout=timeout)

    def close(self) -> None:
        self._ray.shutdown()


class RayActors(RayTasks):
    """Calls go to the actors in turn. That is Ray's fastest path, but nothing balances the load."""

    def __init__(self) -> None:
        super().__init__()
        self._turns: dict[Callable[..., Any], Iterator[Any]] = {}

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if fn not in self._turns:
            self._turns[fn] = cycle([self._remote(_Actor).remote(fn) for _ in range(WORKERS)])
        return next(self._turns[fn]).run.remote(*args, **kwargs)


class _Actor:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def run(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)


class DaskTasks(Adapter):
    def __init__(self) -> None:
        distributed = importlib.import_module("distributed")
        loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
        settings = {"distributed.worker.profile.enabled": False, "distributed.client.direct-to-workers": True}
        importlib.import_module("dask").config.set(settings)
        self._cluster = distributed.LocalCluster(n_workers=WORKERS, threads_per_worker=1, processes=True, **loopback)
        self._client = distributed.Client(self._cluster)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return self._client.submit(fn, *args, pure=False, **kwargs)

    def map(self, fn: Callable[..., Any], /, *iterables: Iterable[Any]) -> list[Any]:
        return list(self._client.map(fn, *map(list, iterables), pure=False))

    def put(self, value: Any) -> Any:
        return self._client.scatter([value], broadcast=True, hash=False)[0]

    def sync(self, futures: Any, timeout: float | None = None) -> Any:
        return self._client.gather(futures)

    def close(self) -> None:
        self._client.close()
        self._cluster.close()


class SparkJobs(Adapter):
    """Each `sync` is one Spark job. A value is used for one job only, so it travels with the tasks.

    Args:
        partitions: How many Spark tasks the calls are dealt to. By default each call is one.
    """

    def __init__(self, partitions: int | None = None, unix_sockets: bool = False) -> None:
        self.spark_context = plain_spark(unix_sockets)
        self._partitions = partitions

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return partial(fn, *args, **kwargs)

    def put(self, value: Any) -> Any:
        return value

    def sync(self, futures: Any, timeout: float | None = None) -> Any:
        count = self._partitions or len(futures)
        hands = self.spark_context.parallelize([futures[first::count] for first in range(count)], count)
        played = hands.map(lambda hand: list(map(call, hand))).collect()
        return [played[index % count][index // count] for index in range(len(futures))]

    def close(self) -> None:
        self.spark_context.stop()


def plain_spark(unix_sockets: bool = False) -> Any:
    from pyspark import SparkConf, SparkContext

    conf = SparkConf().set("spark.ui.enabled", "false").set("spark.ui.showConsoleProgress", "false")
    conf.set("spark.python.unix.domain.socket.enabled", str(unix_sockets).lower())
    return SparkContext(f"local[{WORKERS}]", "bench", conf=conf)


_ADAPTERS: dict[str, Callable[[], Any]] = {
    "Ray": RayTasks,
    "Ray actors": RayActors,
    "Dask": DaskTasks,
    "PySpark": SparkJobs,
    "tuned PySpark": partial(SparkJobs, WORKERS, unix_sockets=True),
}
