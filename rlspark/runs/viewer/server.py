"""viser's server, on a socket of ours and behind the rules of `access`. All that relies on viser's insides is here."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any
from unittest import mock

import rich
import viser
from websockets.asyncio import server as websockets
from websockets.http11 import Request, Response

from rlspark.runs.viewer.access import CONTENT_POLICY, why_refused

_Answer = Callable[[websockets.ServerConnection, Request], Response | None]
_starting = threading.Lock()


class Server(viser.ViserServer):
    def __init__(self, listener: socket.socket, title: str) -> None:
        address, port = listener.getsockname()[:2]
        serve = websockets.serve

        def serve_guarded(handler: Any, *_: object, process_request: _Answer, **options: Any) -> websockets.serve:
            return serve(handler, sock=listener, process_request=_guarded(process_request, address), **options)

        # viser has no setting for a socket or for origins, so they go into its one call of `serve`.
        with _starting, _without_banners(), mock.patch.object(websockets, "serve", wraps=serve_guarded) as patched:
            super().__init__(address, port, label=title, verbose=False)
        if not patched.called:
            self.stop()
            raise RuntimeError(f"viser {viser.__version__} starts its server in a way that rlspark cannot guard.")
        self.gui.configure_theme(show_logo=False, show_share_button=False)
        self.gui.main_panel.dock_right()
        self.gui.main_panel.set_width(340)

    def request_share_url(self, verbose: bool = True) -> None:
        """viser would open a public tunnel for any client that asks, even with its button hidden."""

    def stop(self) -> None:
        with _without_banners():
            super().stop()


def _guarded(answer: _Answer, address: str) -> _Answer:
    def guarded(connection: websockets.ServerConnection, request: Request) -> Response | None:
        if reason := why_refused(request.headers.get("Host", ""), request.headers.get("Origin"), address):
            return connection.respond(HTTPStatus.FORBIDDEN, f"{reason}\n")
        if response := answer(connection, request):
            response.headers["Content-Security-Policy"] = CONTENT_POLICY
        return response

    return guarded


@contextmanager
def _without_banners() -> Iterator[None]:
    with mock.patch.object(rich.get_console(), "quiet", new=True):
        yield
