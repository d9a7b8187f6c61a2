"""Passes frames between pairs of network devices after a delay. It stands in for netem, which a kernel may lack."""

import select
import socket
import sys
import time
from collections import deque
from contextlib import suppress

_SOL_PACKET, _ALL_PROTOCOLS = 263, 3
# With this header a frame keeps its unfinished checksum and may be larger than the link's, as the kernel made it.
_PACKET_VNET_HDR = 15
_LARGEST_FRAME = 2**17


def main(seconds: float, devices: list[str]) -> None:
    ends = list(map(_open, devices))
    other_end = {end: ends[index ^ 1] for index, end in enumerate(ends)}
    in_flight: deque[tuple[float, socket.socket, bytes]] = deque()
    while True:
        wait = max(in_flight[0][0] - time.monotonic(), 0) if in_flight else None
        for end in select.select(ends, [], [], wait)[0]:
            frame, (_, _, kind, *_) = end.recvfrom(_LARGEST_FRAME)
            if kind != socket.PACKET_OUTGOING:
                in_flight.append((time.monotonic() + seconds, other_end[end], frame))
        while in_flight and in_flight[0][0] <= time.monotonic():
            _, end, frame = in_flight.popleft()
            with suppress(OSError):  # a full queue drops frames, as a switch's does
                end.send(frame)


def _open(device: str) -> socket.socket:
    end = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    end.setsockopt(_SOL_PACKET, _PACKET_VNET_HDR, 1)
    end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**24)
    end.bind((device, _ALL_PROTOCOLS))
    return end


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2:])
