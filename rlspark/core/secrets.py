"""Keeps passwords and tokens out of files and messages."""

import re

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SECRET_NAME = re.compile(
    r"(^|_)(password|passwd|passphrase|pwd|secret|credentials?|auth|authorization|(api|access|private|license)_?key)(_|$)"
    r"|(^|_)token$"
)
_USER_AND_PASSWORD = re.compile(r"(?<=://)[^/\s]*@")
_SECRET_FIELD = re.compile(
    r"(?i)((?<=[?&;])[\w-]{0,40}(?:token|key|sig|signature|password|secret)=|\b(?:password|pwd)=)[^&;\s]+"
)


def names_a_secret(name: str) -> bool:
    return _SECRET_NAME.search("_".join(_WORDS.findall(name)).lower()) is not None


def without_credentials(text: str) -> str:
    """`text` with the credentials of any URL or connection string in it masked."""
    return _SECRET_FIELD.sub(r"\1***", _USER_AND_PASSWORD.sub("***@", text))
