"""Where a Kafka cluster is, and how to log in to it."""

import os
import re
from collections.abc import Iterable
from typing import Annotated, Any

from msgspec import Meta

from rlspark.errors import InputError, unknown_name
from rlspark.runtime.pipeline.transport import join_address
from rlspark.settings import checked

LOOPBACK_ADVICE = (
    "Only the driver's machine reaches a broker on loopback. For nodes on other machines, "
    "run `rlspark kafka --host ADDRESS` and pass the address that it prints as the pipeline."
)

_Milliseconds = Annotated[float, Meta(gt=0, le=86_400_000)]
_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_PASSWORD = ("sasl_plain_username", "sasl_plain_password")
_NEEDED_BY_MECHANISM = {
    "PLAIN": _PASSWORD,
    "SCRAM-SHA-256": _PASSWORD,
    "SCRAM-SHA-512": _PASSWORD,
    "OAUTHBEARER": ("sasl_oauth_token_provider",),
    "GSSAPI": (),
    "AWS_MSK_IAM": (),
}
_FILES = ("ssl_cafile", "ssl_certfile", "ssl_keyfile", "ssl_crlfile")
_TYPES = {
    **dict.fromkeys(("bootstrap_timeout_ms", "delivery_timeout_ms", "request_timeout_ms"), _Milliseconds),
    **dict.fromkeys(("client_id", "security_protocol", "sasl_mechanism"), str),
    "ssl_check_hostname": bool,
}

# The names are kafka-python's.
_DEFAULTS: dict[str, Any] = {
    "bootstrap_timeout_ms": 10_000,
    "delivery_timeout_ms": 60_000,
    "request_timeout_ms": 10_000,
    "client_id": "rlspark",
    "security_protocol": "PLAINTEXT",
    "ssl_check_hostname": True,
    "sasl_kerberos_service_name": "kafka",
    **dict.fromkeys((*_FILES, "ssl_password", "ssl_ciphers", "ssl_context")),
    **dict.fromkeys(("sasl_mechanism", *_PASSWORD, "sasl_oauth_token_provider")),
    **dict.fromkeys(("sasl_kerberos_name", "sasl_kerberos_domain_name")),
}

# The pipeline's order, latency and chunk size depend on these.
_FIXED = re.compile(
    r"acks|retries|linger_ms|batch_size|compression_type|enable_.*|max_.*|fetch_.*|group_id|auto_.*|.*_backoff_.*"
    r"|.*serializer|api_version.*"
)

_SERVER = re.compile(
    r"(?:\[(?P<ipv6>[0-9a-fA-F:.]+)\]|(?P<name>[\w-]{1,63}(?:\.[\w-]{1,63})*\.?))(?::(?P<port>[0-9]{1,5}))?"
)


class Kafka:
    """A pipeline through a Kafka cluster, for `RLContext(pipeline=...)`. Its text shows no credential.

    The settings have kafka-python's names, and serve the driver and the nodes. Any other is refused, including tuning
    such as `acks`. Files must be at the same path on the driver and on every executor.

    Args:
        servers: `"host:port,..."`, or a list of `"host:port"`. The port is 9092 unless given. They are needed only at
            the start, after which any broker serves metadata.
        security_protocol: "PLAINTEXT", which is the default, "SSL", "SASL_PLAINTEXT" or "SASL_SSL".
        ssl_cafile, ssl_crlfile: PEM files, by default the system's authorities. Python 3.13's `VERIFY_X509_STRICT` is
            off, since many private authorities fail it.
        ssl_certfile, ssl_keyfile, ssl_password: A client certificate, as PEM files.
        ssl_check_hostname, ssl_ciphers: By default the name is checked, and the ciphers are Python's.
        ssl_context: A function that returns an `ssl.SSLContext`, used in place of the other `ssl_*` settings.
        sasl_mechanism: "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "GSSAPI" or "AWS_MSK_IAM". The last
            two need the `gssapi` or `botocore` package, and no test covers them.
        sasl_plain_username, sasl_plain_password: The login for PLAIN and SCRAM.
        sasl_oauth_token_provider: A `kafka.net.sasl.oauth.AbstractTokenProvider` that can be pickled.
        sasl_kerberos_name, sasl_kerberos_service_name, sasl_kerberos_domain_name: For GSSAPI. The default service is
            "kafka".
        client_id: The name in the broker's logs and quotas, by default "rlspark".
        bootstrap_timeout_ms: How long the driver or a node tries at its start, by default 10,000.
        delivery_timeout_ms: How long an outage may last in mid-run, by default 60,000.
        request_timeout_ms: The silence after which a connection is replaced, by default 10,000. At most half of
            `delivery_timeout_ms` is used.
    """

    def __init__(self, servers: str | Iterable[str], **client_config: object) -> None:
        self.servers = _parse_servers(servers)
        for name in client_config:
            _check_name(name)
        given = {name: _checked_value(name, value) for name, value in client_config.items() if value is not None}
        self._config = _DEFAULTS | given
        for name in given.keys() & {"security_protocol", "sasl_mechanism"}:
            self._config[name] = str(given[name]).upper()
        self._check_security(given)

    def __repr__(self) -> str:
        return f"Kafka({self.where!r}, security_protocol={self._config['security_protocol']!r})"

    @property
    def where(self) -> str:
        """The servers, as `host:port,...`."""
        return ",".join(join_address(*server) for server in self.servers)

    def config(self) -> dict[str, Any]:
        """Every setting, with defaults filled in. It holds the credentials."""
        return dict(self._config)

    def _check_security(self, given: Iterable[str]) -> None:
        protocol, mechanism = self._config["security_protocol"], self._config["sasl_mechanism"]
        if protocol not in _PROTOCOLS:
            raise unknown_name("security_protocol", str(protocol), _PROTOCOLS)
        for name in given:
            layer = name.partition("_")[0].upper()
            if layer in ("SSL", "SASL") and layer not in protocol:
                fitting = " or ".join(repr(other) for other in _PROTOCOLS if layer in other)
                raise InputError(f"{name} has no effect with security_protocol={protocol!r}. Set that to {fitting}.")
        if "SASL" not in protocol:
            return
        if mechanism is None:
            raise InputError(f"{protocol} needs sasl_mechanism, one of: {', '.join(_NEEDED_BY_MECHANISM)}.")
        if mechanism not in _NEEDED_BY_MECHANISM:
            raise unknown_name("sasl_mechanism", str(mechanism), _NEEDED_BY_MECHANISM)
        if missing := [name for name in _NEEDED_BY_MECHANISM[mechanism] if not self._config[name]]:
            raise InputError(f"sasl_mechanism={mechanism!r} needs {' and '.join(missing)}.")


def _parse_servers(servers: object) -> list[tuple[str, int]]:
    parts = list(servers) if isinstance(servers, Iterable) and not isinstance(servers, str) else [servers]
    texts = [part for part in parts if isinstance(part, str)]
    if len(texts) < len(parts):
        raise InputError(f"Kafka servers must be 'host:port,...' or a list of such text, not {type(servers).__name__}.")
    joined = ",".join(texts)
    if "@" in joined or "?" in joined:
        raise InputError(
            "A Kafka address takes no user, password or options. "
            "Pass them as rlspark.Kafka(servers, sasl_plain_username=..., sasl_plain_password=..., ...)."
        )
    parsed = []
    for server in joined.replace(",", " ").split():
        match = _SERVER.fullmatch(re.sub("^kafka://|/$", "", server, flags=re.IGNORECASE))
        if not match or not 0 < (port := int(match["port"] or 9092)) < 2**16:
            raise InputError(f"{server!r} is not a Kafka address. Write host:port, with a port from 1 to 65535.")
        parsed.append((match["ipv6"] or match["name"], port))
    if not parsed:
        raise InputError("No Kafka server is given. Write host:port, or several with commas between them.")
    return parsed


def _check_name(name: str) -> None:
    if _FIXED.fullmatch(name):
        raise InputError(f"rlspark chooses the Kafka setting {name!r} itself. Leave it out.")
    if name not in _DEFAULTS:
        raise unknown_name("Kafka setting", name, _DEFAULTS)


def _checked_value(name: str, value: object) -> object:
    if name in _TYPES:
        return checked(name, value, _TYPES[name])
    # The rest may hold credentials, which `checked` would repeat in its message.
    kind = type(value).__name__
    if name in _PASSWORD and not isinstance(value, str):
        raise InputError(f"{name} must be a str, not {kind}.")
    if name == "ssl_context" and not callable(value):
        raise InputError(
            f"ssl_context must be a function that returns an SSLContext, not {kind}: a context cannot travel to nodes."
        )
    if name not in _FILES:
        return value
    if not isinstance(value, str | os.PathLike) or "-----" in str(value):
        raise InputError(f"{name} must be the path of a PEM file.")
    if not os.path.isfile(path := os.path.expanduser(value)):
        raise InputError(f"{name} is {str(value)!r}, but there is no such file.")
    return path
