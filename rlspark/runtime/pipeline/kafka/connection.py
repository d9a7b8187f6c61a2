"""One blocking connection to one broker, over TLS and logged in where the settings say so.

Nothing here logs, because requests hold credentials.

kafka-python supplies the wire format and the SASL mechanisms. Those modules are less stable than its top level, so
setup.cfg holds it to one minor version. Its producer and consumer are not used, for these reasons:

- Behind this transport, a round of two empty tasks takes twice as long with them. That is the ratio of the medians of
  800 rounds each, in alternating blocks, with `linger_ms=0` and no group, idempotence, CRC checks or metrics. The
  chunks carry their own positions, so the transport needs no groups, committed offsets or idempotence.
- They hide why a connection fails. A wrong password and a wrong address both end in a bootstrap timeout.
- At `DEBUG` level they log each request, and with it a SASL PLAIN password.
- `poll` cannot wait for other file descriptors, and they read 4 KiB at a time.
- They draw from the global `random` module, which disturbs programs that seed it.
"""

import io
import re
import select
import socket
import ssl
import time
from contextlib import suppress
from math import inf
from typing import Any

from kafka import errors
from kafka.net.sasl import get_sasl_mechanism
from kafka.protocol.api_message import ApiMessage
from kafka.protocol.metadata import ApiVersionsRequest
from kafka.protocol.sasl import SaslAuthenticateRequest, SaslHandshakeRequest

from rlspark.runtime.pipeline.transport import join_address
from rlspark.storage.secrets import without_credentials

# Later versions of Produce, Fetch and DeleteTopics name topics by id. CreateTopics 4 brought the default replication.
API_VERSIONS = {
    "ProduceRequest": range(3, 13),
    "FetchRequest": range(7, 13),
    "ListOffsetsRequest": range(2, 10),
    "MetadataRequest": range(4, 13),
    "CreateTopicsRequest": range(4, 8),
    "DeleteTopicsRequest": range(1, 6),
    "SaslHandshakeRequest": range(1, 2),
    "SaslAuthenticateRequest": range(1, 3),
}

# Managed services report their own overload with the error code of a wrong password, as MSK's "Too many connects".
_TEMPORARY_LOGIN_FAILURE = re.compile(r"too many|rate exceeded|throttl|internal error|try again", re.IGNORECASE)
_LARGEST_HEADER = 1024
_LARGEST_RESPONSE = 64 * 2**20
_TLS_RECORD_TYPES = (0x15, 0x16)


class BrokerError(Exception):
    """A request failed. The text names the cause."""


class RetriableError(BrokerError):
    """The same request may succeed later."""


class FatalError(BrokerError):
    """Waiting will not help."""


def check(code: int, action: str, detail: str | None = None) -> None:
    """Raises what a response's error code stands for."""
    if code:
        error = errors.for_code(code)
        kind = RetriableError if error.retriable or error is errors.UnknownError else FatalError
        raise kind(f"the broker would not {action}: {error.__name__}" + (f" ({detail})" if detail else ""))


class Connection:
    def __init__(self, host: str, port: int, config: dict[str, Any], timeout: float) -> None:
        self._name = join_address(host, port)
        self._config = config
        self._timeout = timeout
        self._correlation_id = 0
        self._hint = ""
        self._versions: dict[int, range] = {}
        self._renew_at, self._throttled_until = inf, -inf
        try:
            self._socket = socket.create_connection((host, port), timeout)
        except (OSError, UnicodeError) as error:
            raise RetriableError(f"cannot connect to {self._name}: {error}") from None
        try:
            self._open(host)
        except BaseException:
            self.close()
            raise

    def request(self, request: ApiMessage, wait: float = 0) -> Any:
        """Sends a request and returns its response, which the broker may hold back for `wait` seconds."""
        if (pause := self._throttled_until - time.monotonic()) > 0:
            # The broker reads nothing until then. Waiting on the socket lets `interrupt` end the pause.
            poller = select.poll()
            poller.register(self._socket, select.POLLIN)
            poller.poll(pause * 1000)
        response = self._exchange(request, self._negotiate(request), wait)
        # The broker serves this connection, so the settings are not to blame if it breaks later.
        self._hint = ""
        self._throttled_until = time.monotonic() + getattr(response, "throttle_time_ms", 0) / 1000
        return response

    def needs_new_login(self) -> bool:
        """Whether the SASL session is about to expire, after which the broker closes the connection."""
        return time.monotonic() > self._renew_at

    def interrupt(self) -> None:
        """Makes a request in progress on another thread fail at once."""
        with suppress(OSError):
            # SSLSocket.shutdown would take the TLS state from under the other thread.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()

    def _negotiate(self, request: ApiMessage) -> int:
        """The newest version of the request that both sides know."""
        ours, theirs = API_VERSIONS[request.name], self._versions.get(request.API_KEY, range(0))
        version = min(ours.stop, theirs.stop) - 1
        if version not in ours or version not in theirs:
            raise FatalError(
                f"{self._name} takes versions {list(theirs)} of {request.name}, and rlspark needs one of {list(ours)}. "
                "Use Kafka 2.4 or later, or for a newer Kafka upgrade rlspark"
            )
        return version

    def _exchange(self, request: ApiMessage, version: int, wait: float = 0) -> Any:
        self._correlation_id = (self._correlation_id + 1) % 2**31
        request.API_VERSION = version
        request.with_header(correlation_id=self._correlation_id, client_id=self._config["client_id"])
        try:
            self._socket.settimeout(self._timeout + wait)
            # The time limit of sendall is for the whole, which a slow link would not meet.
            unsent = memoryview(request.encode(framed=True, header=True))
            while unsent:
                unsent = unsent[self._socket.send(unsent) :]
            frame = self._read(4)
            if frame[0] in _TLS_RECORD_TYPES and frame[1] == 3:
                raise FatalError(f"{self._name} expects TLS. Set security_protocol to 'SSL' or 'SASL_SSL'")
            size = int.from_bytes(frame)
            if not 4 <= size <= _LARGEST_RESPONSE:
                raise FatalError(f"{self._name} is not a Kafka broker")
            response = self._read(size)
        except TimeoutError:
            raise RetriableError(f"{self._name} did not answer within {self._timeout:.2g} s") from None
        except OSError as error:
            raise RetriableError(f"the connection to {self._name} broke: {error}{self._hint}") from None
        if int.from_bytes(response[:4]) != self._correlation_id:
            raise RetriableError(f"{self._name} does not answer like a Kafka broker")
        response_class, body_start = request.header.get_response_class(), 4
        if request.flexible_version_q(version):
            # Decoding the header with the body would copy the body twice.
            header = io.BytesIO(response[:_LARGEST_HEADER])
            response_class.parse_header(header)
            body_start = header.tell()
        return response_class.decode(response[body_start:])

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
            # TLS 1.3 rejects a client's certificate only after the handshake.
            self._hint = ". The broker may expect a client certificate that it trusts (ssl_certfile)"
        # Every broker answers version 0 of this, and before a login.
        offered = self._exchange(ApiVersionsRequest(), version=0).api_keys
        self._versions = {api.api_key: range(api.min_version, api.max_version + 1) for api in offered}
        if protocol.startswith("SASL"):
            self._hint = ""
            self._log_in(host)
        else:
            self._hint = ". The broker may expect a SASL login: see security_protocol"

    def _start_tls(self, host: str) -> None:
        try:
            context = _tls_context(self._config)
        except OSError as error:
            raise FatalError(f"cannot load the TLS files that the ssl_* settings name: {error}") from None
        try:
            self._socket = context.wrap_socket(self._socket, server_hostname=host)
        except ssl.SSLCertVerificationError as error:
            raise FatalError(
                f"the TLS certificate of {self._name} is not trusted: {error.verify_message}. "
                "Check ssl_cafile and the host name"
            ) from None
        except OSError as error:
            raise RetriableError(f"the TLS handshake with {self._name} failed: {error}. Does it speak TLS?") from None

    def _log_in(self, host: str) -> None:
        name = self._config["sasl_mechanism"]
        offer = self.request(SaslHandshakeRequest(mechanism=name))
        if offer.error_code:
            offered = ", ".join(offer.mechanisms) or "no SASL login"
            raise FatalError(f"{self._name} does not take sasl_mechanism={name!r}: it offers {offered}")
        try:
            mechanism = get_sasl_mechanism(name)(host=host, **self._config)
            while not mechanism.is_done():
                reply = self.request(SaslAuthenticateRequest(auth_bytes=mechanism.auth_bytes()))
                if reply.error_code and _TEMPORARY_LOGIN_FAILURE.search(reply.error_message or ""):
                    raise RetriableError(f"{self._name} cannot take a SASL login now: {reply.error_message}")
                if reply.error_code:
                    raise FatalError(f"{self._name} refused the SASL credentials: {reply.error_message}")
                mechanism.receive(reply.auth_bytes)
        except BrokerError:
            raise
        except Exception as error:
            # A token provider or Kerberos may raise anything, and may be back in a moment.
            cause = without_credentials(f"{type(error).__name__}: {error}")
            raise RetriableError(f"the SASL {name} login could not be made: {cause}") from None
        if not mechanism.is_authenticated():
            raise FatalError(f"{self._name} refused the SASL credentials")
        if reply.session_lifetime_ms > 0:
            self._renew_at = time.monotonic() + 0.8 * reply.session_lifetime_ms / 1000


def _tls_context(config: dict[str, Any]) -> ssl.SSLContext:
    if config["ssl_context"]:
        made: ssl.SSLContext = config["ssl_context"]()
        return made
    context = ssl.create_default_context(cafile=config["ssl_cafile"])
    # Python 3.13 turns this on. It rejects private authorities that Java accepts, such as those made with keytool.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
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
