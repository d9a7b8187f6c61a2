"""Workers in this process, each with a cache of its own, which a test can add and remove between calls."""

from rlspark.runtime.cache import WarmCache
from rlspark.runtime.inline import InlineContext
from rlspark.runtime.options import split_options


class SimulatedCluster(InlineContext):
    def __init__(self, workers):
        super().__init__()
        self.caches = {str(worker): WarmCache() for worker in range(workers)}
        self.submitted = []

    def worker_ids(self):
        return sorted(self.caches)

    def submit(self, fn, /, *args, **kwargs):
        function, options = split_options(fn)
        self.submitted.append((function, args))
        self.cache = self.caches.get(options.worker, self.caches[self.worker_ids()[0]])
        return super().submit(fn, *args, **kwargs)
