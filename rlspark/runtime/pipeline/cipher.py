"""Authenticated encryption under the run's secret: AES-256-GCM, from the `cryptography` package.

A sealed message is a salt, a nonce, the length of the header, the header, the encrypted body and a tag over all that.

GCM is broken by one repeated nonce, and a run has many senders that come and go. So each `Cipher` draws a salt, derives
a key of its own from it, and counts its nonces. Random nonces under one key would be safe for only 2**32 messages.
"""

import secrets
import struct
from functools import lru_cache
from itertools import count
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

_SALT_BYTES, _NONCE_BYTES, _TAG_BYTES = 16, 12, 16
_PREFIX = struct.Struct(f"!{_SALT_BYTES}s{_NONCE_BYTES}sB")
_KEPT_KEYS = 16_384
"""More than a run has senders at once, and a bound on what messages with made-up salts can take."""

OVERHEAD_BYTES = _PREFIX.size + _TAG_BYTES


class Opened(NamedTuple):
    header: bytes
    body: bytes


class Cipher:
    """Opens what any `Cipher` with the same secret and purpose has sealed. Threads may share one."""

    def __init__(self, secret: bytes, purpose: str) -> None:
        @lru_cache(_KEPT_KEYS)
        def key_of(salt: bytes) -> AESGCM:
            return AESGCM(HKDF(SHA256(), 32, salt, f"rlspark {purpose}".encode()).derive(secret))

        self._key_of = key_of
        self._salt, self._nonces = secrets.token_bytes(_SALT_BYTES), count()

    def seal(self, header: bytes, body: bytes | memoryview) -> bytearray:
        """The header, of at most 255 bytes, stays readable."""
        nonce = next(self._nonces).to_bytes(_NONCE_BYTES)
        readable = _PREFIX.pack(self._salt, nonce, len(header)) + header
        # Encrypted straight into its place, since joining the parts would copy a large body again.
        message = bytearray(len(readable) + len(body) + _TAG_BYTES)
        message[: len(readable)] = readable
        self._key_of(self._salt).encrypt_into(nonce, body, readable, memoryview(message)[len(readable) :])
        return message

    def open(self, message: bytes | bytearray) -> Opened | None:
        """None where the message was changed, or not sealed with this secret and purpose."""
        if len(message) < OVERHEAD_BYTES:
            return None
        salt, nonce, header_length = _PREFIX.unpack_from(message)
        view, body_start = memoryview(message), _PREFIX.size + header_length
        try:
            body = self._key_of(salt).decrypt(nonce, view[body_start:], view[:body_start])
        except InvalidTag:
            return None
        return Opened(bytes(view[_PREFIX.size : body_start]), body)
