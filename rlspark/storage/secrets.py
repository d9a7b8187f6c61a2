"""Keeps passwords and tokens out of files and messages. A secret is known by its name, its place or its form."""

import re
from collections.abc import Iterator

_MASK = "***"

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SERVICES = "openai|anthropic|aws|azure|gcp|github|gitlab|slack|bot|db|mqtt|smtp|ftp|redis|wifi|root"
_SECRET_NAME = re.compile(
    r"(password|passwd|pword|passphrase|passcode|secret|credential|cookie|webhook)s?(_|$)"
    r"|(^|_)(pwd|pw|o?auth|authorization|bearer|creds|jwt|otp|totp|pat|psk|sas)(_|$)"
    r"|(^|_)(api|access|secret|private|license|account|storage|subscription|signing|encryption|ssh|wandb)_?keys?(_|$)"
    r"|(^|_)(api|access|auth|bearer|refresh|session|hf|github)_?tokens?(_|$)"
    r"|(^|_)(key|pass|token)(_(value|str|string|hex|b|base|prod|production|staging|dev|test|backup|old|new))?$"
    rf"|(^|_)({_SERVICES})_?(key|pass|token)s?(_|$)|(^|_)(key|pass|token)_({_SERVICES})$"
    r"|(db|pg|sql|user|admin)pass$|(^|_)(session_?id|pin_code)$"
)
# Services are too many to list, so a key, a pass or a token counts as a credential unless it is one of these.
_PLAIN_NAME = re.compile(
    r"(^|_)(pad|padding|bos|eos|sos|eot|unk|unknown|sep|separator|cls|mask|start|end|stop|blank|empty|null|noop"
    r"|special|action|goal|first|last|per)_token$"
    r"|(^|_)(obs|observation|state|action|reward|cost|goal|target|info|success|done|image|pixel|pixels|rgb|depth|camera"
    r"|sensor|proprio|actor|critic|policy|value|input|output|feature|label|metric|joint|body|site|pose|home|start|init"
    r"|reset|frame|task|level|terrain|map|scene|robot|agent|env|rng|prng|random|seed|sort|group|cache|dict|index|id"
    r"|name|time|primary|foreign|partition|row|column|hot|has|use|with|door"
    r"|qpos|qvel|position|velocity|torque|contact|lidar|mask|terminated|truncated|stand|mesh|asset|lookup)_key$"
    r"|(^|_)(low|high|band|all|first|second|last|single|multi|one|two|forward|backward|render|per|n|num|must)_pass$"
)
# A password may hold slashes. Digits up to the first slash are a port.
_LOGIN = re.compile(r"(?<=://)(?:[^/\s:@\[]*:(?!\d+/)[^\s@]{0,256}/)?[^/\s]*(?=@)")
# A URL that has been through `Path`, Go's and Oracle's connection strings, and curl's flag.
_OTHER_LOGIN = re.compile(
    r"\w:/([^/\s:@]+:[^/\s]+)(?=@)"
    r"|(?<![\w.-])[\w.-]{1,80}:([^\s@]{1,256})(?=@(?:tcp|unix)\()"
    r"|\bjdbc:oracle:\w+:([^\s@]{1,256})(?=@)"
    r"|(?<!\S)(?:-u|--user) +([^\s:]+:\S+)"
)
# In Azure's abfss://CONTAINER@ACCOUNT, the name before the @ is a place.
_CONTAINER = re.compile(r"(?i)\b(?:abfss?|wasbs?|az|oci|memory)://(?=[\w$-]{1,63}@[^@/\s]*(?:/|\s|$))")
_QUERY = re.compile(r"(?<=\?).+")
_VALUE = re.compile(r""""[^"\n]*"|'[^'\n]*'|\{[^}\n]*\}|(?!VALUE\b|\.\.\.|--)[^&;\s]+""")
# What introduces a value by its name, and how far that value reaches.
_FIELDS = [
    (re.compile(r"(?<![\w.-])([\w.-]{1,80})(?:=| += +)"), _VALUE),  # a query, a connection string or a variable
    (re.compile(r"<([\w.-]{1,80})>"), re.compile("[^<]+(?=</)")),  # XML
    (re.compile(r"(?<![\w-])(--[\w-]{1,80}) +"), _VALUE),  # a command line
    (re.compile(r"""["']([\w.-]{1,80})["']: *"""), _VALUE),  # JSON, or a dict as Python prints it
    (re.compile(r"(?m)^[ \t]*([\w.-]{1,80}): +"), re.compile(".+")),  # an HTTP header, or YAML
]
# URLs and connection strings also sign, and run words together.
_SECRET_FIELD = re.compile(r"(^|_)sig$|signature$|[a-z](key|token)$")
_KNOWN_FORMS = re.compile(
    r"(?<=\bBearer )[\w.~+/=-]{6,}"
    r"|\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"  # a JSON web token
    r"|(?<![\w-])(?:sk-|xox[abpr]-|glpat-|gh[opsu]_|github_pat_|hf_|dapi|AIza)(?=[\w-]{0,200}[\dA-Z])[\w-]{20,}+(?!\.[a-z]{2,5}\b)"
    r"|(?:(?<=hooks\.slack\.com/services/)|(?<=/api/webhooks/))[\w/-]+"
    r"|\b(?:AKIA|ASIA)[A-Z\d]{16}\b"
    r"|(?<=PRIVATE KEY-----)(?:[^-]|-(?!----))+(?=-----END)"
)


def names_a_secret(name: str) -> bool:
    """Whether an argument, a key, a header or a flag of this name holds a credential."""
    return _SECRET_NAME.search(_PLAIN_NAME.sub("", _words(name))) is not None


def without_credentials(text: str, url: str = "") -> str:
    """`text` with the credentials of any URL, connection string, command line or header in it masked.

    The login and the query of `url` are masked wherever they stand, because a library may quote a URL in pieces.
    """
    if "://" in url:
        for start, end in _logins(url):
            text = text.replace(f"{url[start:end]}@", f"{_MASK}@")
        for query in _QUERY.findall(url):
            text = text.replace(query, _MASK)
    spans = [*_logins(text), *_secret_values(text), *(found.span() for found in _KNOWN_FORMS.finditer(text))]
    kept, position = [], 0
    for start, end in sorted(spans):
        if start >= position:
            kept.append(text[position:start])
        position = max(position, end)
    return _MASK.join([*kept, text[position:]])


def _logins(text: str) -> list[tuple[int, int]]:
    containers = {found.end() for found in _CONTAINER.finditer(text)}
    in_urls = [found.span() for found in _LOGIN.finditer(text) if found[0] and found.start() not in containers]
    return in_urls + [found.span(found.lastindex or 0) for found in _OTHER_LOGIN.finditer(text)]


def _secret_values(text: str) -> Iterator[tuple[int, int]]:
    for introduction, extent in _FIELDS:
        for field in introduction.finditer(text):
            is_secret = names_a_secret(field[1]) or _SECRET_FIELD.search(_words(field[1]))
            if is_secret and (value := extent.match(text, field.end())):
                yield value.span()


def _words(name: str) -> str:
    return "_".join(_WORDS.findall(name)).lower()
