"""One blocking connection to one broker, over TLS and logged in where the settings say so.

kafka-python supplies the wire format and the SASL mechanisms. Its producer and consumer are not used: docs/kafka.md
gives the reasons. Nothing here logs, because requests hold credentials.
"""

import socket
import ssl
import time
from contextlib import suppress
from math import inf
from typing import Any

from kafka import errors
from kafka.net.sasl import get_sasl_mechanism
from kafka.protocol.metadata import ApiVersionsRequest
from kafka.protocol.sasl import SaslAuthenticateRequest, SaslHandshakeRequest

from rlspark.pipeline.kafka.settings import join_address

_LARGEST_RESPONSE = 64 * 2**20
_TLS_RECORD_TYPES = (0x15, 0x16)


class Trouble(Exception):
    """A request failed, and may succeed later. The text names the cause."""


class Refusal(Trouble):
    """A request failed in a way that waiting does not mend."""


def check(code: int, action: str, detail: str | None = None) -> None:
    """Raises what a response's error code stands for."""
    if code:
        error = errors.for_code(code)
        kind = Trouble if error.retriable or error is errors.UnknownError else Refusal
        raise kind(f"the broker would not {action}: {error.__name__}" + (f" ({detail})" if detail else ""))


class Connection:
    def __init__(self, host: str, port: int, config: dict[str, Any], timeout: float) -> None:
        self._name = join_address(host, port)
        self._config = config
        self._timeout = timeout
        self._correlation_id = 0
        self._hint = ""
        self.renew_at = inf
        """When the login is about to run out, after which the broker hangs up."""
        try:
            self._socket = socket.create_connection((host, port), timeout)
        except (OSError, UnicodeError) as error:
            raise Trouble(f"cannot connect to {self._name}: {error}") from None
        try:
            self._open(host)
        except BaseException:
            self.close()
            raise

    def ask(self, request: Any, wait: float = 0) -> Any:
        """Sends a request and returns its response, which the broker may hold back for `wait` seconds."""
        self._correlation_id = (self._correlation_id + 1) % 2**31
        request.with_header(correlation_id=self._correlation_id, client_id=self._config["client_id"])
        try:
            self._socket.settimeout(self._timeout + wait)
            # The time limit of sendall is for the whole, which a slow link would not meet.
            unsent = memoryview(request.encode(framed=True, header=True))
            while unsent:
                unsent = unsent[self._socket.send(unsent) :]
            frame = self._read(4)
            if frame[0] in _TLS_RECORD_TYPES and frame[1] == 3:
                raise Refusal(f"{self._name} expects TLS. Set security_protocol to 'SSL' or 'SASL_SSL'")
            size = int.from_bytes(frame)
            if not 4 <= size <= _LARGEST_RESPONSE:
                raise Refusal(f"{self._name} is not a Kafka broker")
            response = self._read(size)
        except TimeoutError:
            raise Trouble(f"{self._name} did not answer within {self._timeout:.2g} s") from None
        except OSError as error:
            raise Trouble(f"the connection to {self._name} broke: {error}{self._hint}") from None
        if int.from_bytes(response[:4]) != self._correlation_id:
            raise Trouble(f"{self._name} does not answer like a Kafka broker")
        return request.header.get_response_class().decode(response[4:])

    def answered_in_full(self) -> None:
        """Notes that the broker serves this connection, so that a later break is not blamed on the settings."""
        self._hint = ""

    def interrupt(self) -> None:
        """Makes a request in progress on another thread fail at once."""
        with suppress(OSError):
            # SSLSocket.shutdown would take the TLS state from under the other thread.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()

    def _read(self, size: int) -> memoryview:
        unfilled = buffer = memoryview(bytearray(size))
        while unfilled:
            if not (count := self._socket.recv_into(unfilled)):
                raise ConnectionError("closed by the other side")
            unfilled = unfilled[count:]
        return buffer

    def _open(self, host: str) -> None:
        protocol = self._config["security_protocol"]
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._hint = f". Check that the broker is up and speaks {protocol} (security_protocol)"
        if protocol.endswith("SSL"):
            self._start_tls(host)
            # TLS 1.3 turns a client's certificate down only after the handshake.
            self._hint = ". The broker may expect a client certificate that it trusts (ssl_certfile)"
        # A broker answers this before a login, and in any version.
        self.ask(ApiVersionsRequest(version=0))
        if protocol.startswith("SASL"):
            self._hint = ""
            self._log_in(host)
        else:
            self._hint = ". The broker may expect a SASL login: see security_protocol"

    def _start_tls(self, host: str) -> None:
        try:
            context = _tls_context(self._config)
        except OSError as error:
            raise Refusal(f"cannot load the TLS files that the ssl_* settings name: {error}") from None
        try:
            self._socket = context.wrap_socket(self._socket, server_hostname=host)
        except ssl.SSLCertVerificationError as error:
            raise Refusal(
                f"the TLS certificate of {self._name} is not trusted: {error.verify_message}. "
                "Check ssl_cafile and the host name"
            ) from None
        except OSError as error:
            raise Trouble(f"the TLS handshake with {self._name} failed: {error}. Does it speak TLS?") from None

    def _log_in(self, host: str) -> None:
        name = self._config["sasl_mechanism"]
        offer = self.ask(SaslHandshakeRequest(version=1, mechanism=name))
        if offer.error_code:
            offered = ", ".join(offer.mechanisms) or "no SASL login"
            raise Refusal(f"{self._name} does not take sasl_mechanism={name!r}: it offers {offered}")
        try:
            mechanism = get_sasl_mechanism(name)(host=host, **self._config)
            while not mechanism.is_done():
                reply = self.ask(SaslAuthenticateRequest(version=1, auth_bytes=mechanism.auth_bytes()))
                if reply.error_code:
                    raise Refusal(f"{self._name} refused the SASL credentials: {reply.error_message}")
                mechanism.receive(reply.auth_bytes)
        except Trouble:
            raise
        except Exception as error:
            # A token provider or Kerberos may raise anything, and may be back in a moment.
            raise Trouble(f"the SASL {name} login could not be made: {type(error).__name__}: {error}") from None
        if not mechanism.is_authenticated():
            raise Refusal(f"{self._name} refused the SASL credentials")
        if reply.session_lifetime_ms > 0:
            self.renew_at = time.monotonic() + 0.8 * reply.session_lifetime_ms / 1000


def _tls_context(config: dict[str, Any]) -> ssl.SSLContext:
    if config["ssl_context"]:
        made: ssl.SSLContext = config["ssl_context"]()
        return made
    context = ssl.create_default_context(cafile=config["ssl_cafile"])
    context.check_hostname = config["ssl_check_hostname"]
    if config["ssl_certfile"]:
        # Without any password, OpenSSL would ask for one on the terminal.
        context.load_cert_chain(config["ssl_certfile"], config["ssl_keyfile"], config["ssl_password"] or "")
    if config["ssl_crlfile"]:
        context.load_verify_locations(config["ssl_crlfile"])
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
    if config["ssl_ciphers"]:
        context.set_ciphers(config["ssl_ciphers"])
    return context
