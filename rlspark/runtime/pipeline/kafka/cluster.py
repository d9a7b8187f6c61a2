"""What one process knows of a Kafka cluster: its brokers, and whether it is delivering. The time is an argument.

To tell a slow cluster from a dead node, the driver writes a probe among the heartbeats four times a second, and reads
it back. It counts no node's silence:

- once no probe has come back for 0.75 s;
- afterwards, for as long again as that stall lasted, up to `request_timeout_ms` plus 2 s, while nodes reconnect;
- after a throttle of 0.25 s or more, for twice that pause plus Kafka's default quota window of 11 s.
"""

import logging
from dataclasses import dataclass, field
from math import inf

from rlspark.runtime.pipeline.kafka.settings import Kafka

log = logging.getLogger(__name__)

Server = tuple[str, int]

PROBE_INTERVAL_SECONDS = 0.25
_STALL_SECONDS = 0.75
_RECONNECT_SECONDS = 2.0
_QUOTA_WINDOW_SECONDS = 11.0
"""Kafka's default: `quota.window.num` samples of `quota.window.size.seconds`."""


@dataclass
class Cluster:
    """Shared by the clients of one end."""

    settings: Kafka
    brokers: list[Server] = field(default_factory=list)
    """From the latest metadata."""
    _probed_at: float = inf
    _stalled_until: float = -inf
    _throttled_until: float = -inf

    @property
    def servers(self) -> list[Server]:
        """Where to ask for metadata. The bootstrap servers stay listed, in case every broker has moved."""
        return list(dict.fromkeys([*self.brokers, *self.settings.servers]))

    @property
    def request_timeout(self) -> float:
        config = self.settings.config()
        return float(min(config["request_timeout_ms"], config["delivery_timeout_ms"] / 2) / 1000)

    def is_down(self, now: float) -> bool:
        """Whether the cluster may be what holds a node's heartbeats back."""
        return now - self._probed_at > _STALL_SECONDS or now < max(self._stalled_until, self._throttled_until)

    def note_probe(self, now: float) -> None:
        """A record that this process wrote among the heartbeats has been read back."""
        gap, self._probed_at = now - self._probed_at, now
        if gap > _STALL_SECONDS:
            # Nodes recover later than the driver by up to a backoff, or a request that has yet to time out.
            recovery = min(gap, self.request_timeout + _RECONNECT_SECONDS)
            self._stalled_until = max(self._stalled_until, now + recovery)

    def note_throttle(self, seconds: float, now: float) -> None:
        """A response asked for a pause, because a quota that the driver and the nodes share is exceeded."""
        if seconds < PROBE_INTERVAL_SECONDS:
            return
        if self._throttled_until == -inf:
            log.warning("Kafka at %s is slowing this run down, because it exceeds a quota.", self.settings.where)
        # Each connection gets its own pause, computed from the last window's traffic, so a node's can be longer.
        self._throttled_until = max(self._throttled_until, now + 2 * seconds + _QUOTA_WINDOW_SECONDS)
