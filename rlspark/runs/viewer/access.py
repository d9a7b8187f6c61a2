"""Where the page listens, and whose requests it answers."""

import errno
import ipaddress
import socket
from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Meta

from rlspark.errors import InputError
from rlspark.settings import checked

LOOPBACK, USUAL_PORT = "127.0.0.1", 8080
_PORTS_TO_TRY = 100
CONTENT_POLICY = "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'"
"""With this header, the browser itself keeps the page from loading anything from another server."""


def listen(host: str, port: int | None) -> socket.socket:
    """Without `port`, it takes the first free one from 8080 on."""
    host = checked("host", host, Annotated[str, Meta(min_length=1)])
    port = checked("port", port, Annotated[int, Meta(ge=0, le=65535)] | None)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    ports = range(USUAL_PORT, USUAL_PORT + _PORTS_TO_TRY) if port is None else [port]
    for each in ports:
        try:
            return socket.create_server((host, each), family=family)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise InputError(
                    f"Cannot listen on port {each} of {host!r}: {str(error.strerror).partition(' (')[0]}. "
                    f"Give an address of this machine as the host, such as {LOOPBACK}, and a port from 1024 on."
                ) from None
    raise InputError(f"Port {ports[0]} of {host} is in use. Give another with --port (port=), or 0 for any free one.")


def url_of(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    if ipaddress.ip_address(address).is_unspecified:
        return f"http://{socket.gethostname()}:{port}"
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def why_refused(host_header: str, origin_header: str | None, address: str) -> str | None:
    """For a request to a server that listens on `address`.

    A browser lets any site open a websocket to loopback, and names that site as the origin. A site can also point its
    own name at loopback, which shows in the host. The port is free to differ from ours, as it does through a tunnel.
    """
    try:
        host, origin = urlsplit(f"//{host_header}"), urlsplit(origin_header or "")
    except ValueError:
        return "The request's host or origin is malformed."
    if is_loopback(address) and not is_loopback(host.hostname or ""):
        return f"Open this page as {LOOPBACK} or localhost. To serve it under another name, give --host."
    if origin_header is not None and origin.netloc.lower() != host.netloc.lower():
        return "A page from another origin may not connect."
    return None
