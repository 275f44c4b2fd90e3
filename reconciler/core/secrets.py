"""Keeps credentials out of everything that is printed or stored.

A distinctive secret is hidden wherever it appears. A secret that could be an ordinary word or number (`test`,
`postgres`, `123456`) is hidden only where it appears as a credential, so that table names and JSON stay intact.
"""

import base64
import json
import re
from collections.abc import Mapping
from urllib.parse import quote, quote_plus, unquote

_LONGEST_REASON = 300
HIDDEN = "***"
_SHORTEST = 6

_WORDS = r"secret|password|passwd|pwd|token|credential|authorization|cookie|signature|connection-string"
_WORDS += r"|(?:access|account|api|private|sse)[-._]?key"
_SECRET_KEY = re.compile(rf"{_WORDS}|^header\..*(key|auth|jwt|session)", re.I)
# Settings about a secret, such as `token-refresh-enabled` or `AWS_WEB_IDENTITY_TOKEN_FILE`.
_ABOUT_A_SECRET = re.compile(r"^(old)?pwd$|[-._](enabled|expires.*|ur[il]|endpoint|file|path|provider|type)$", re.I)
_URI_PASSWORD = re.compile(r"(://[^/:@\s\"]*:)[^/\s\"]+(?=@)")
_ANY_URI_PASSWORD = re.compile(r"://([^/:@]*):(.+)@")
_PARAMETER = re.compile(r"[?&;]([\w.-]+)=([^&;]+)")
_SIGNED = re.compile(r"(\b(?:Bearer |X-Amz-(?:Signature|Security-Token|Credential)=))[\w.~+/%=-]{16,}")
_LABELLED = re.compile(rf"""((?:{_WORDS})[\w.-]*(?:=|': ')|\bBearer )([^\s&;,'"\\]+)""", re.I)

_distinctive: set[str] = set()
_ordinary: set[str] = set()


def is_secret_key(key: str) -> bool:
    return bool(_SECRET_KEY.search(key)) and not _ABOUT_A_SECRET.search(key)


def remember_secrets(settings: Mapping[str, object]) -> None:
    """Note the credentials among `settings`, so that `redact` hides them from now on."""
    for key, value in settings.items():
        if isinstance(value, Mapping):
            remember_secrets({f"{key}.{inner}": each for inner, each in value.items()})
        elif isinstance(value, str):
            if is_secret_key(key):
                _remember_with_parts(key.lower(), value)
            if "://" in value:
                _remember_from_uri(value)


def _remember_with_parts(key: str, value: str) -> None:
    remember_secret(value)
    if key.endswith("credential"):  # client id, colon, client secret
        for half in value.split(":", 1):
            remember_secret(half)
        remember_secret(base64.b64encode(value.encode(errors="replace")).decode())
    elif key.endswith(("authorization", "auth")):  # scheme, space, token
        remember_secret(value.rpartition(" ")[2])


def _remember_from_uri(uri: str) -> None:
    found = [value for key, value in _PARAMETER.findall(uri) if is_secret_key(key) or key == "sig"]
    if match := _ANY_URI_PASSWORD.search(uri):
        found.append(match[2])
    for value in found:
        remember_secret(value)
        remember_secret(unquote(value))


def remember_secret(secret: str) -> None:
    secret = secret.strip()
    if not secret or secret in _distinctive:
        return
    quoted = secret.encode(errors="replace")
    spellings = {secret, quote(quoted, safe=""), quote_plus(quoted), json.dumps(secret)[1:-1], repr(secret)[1:-1]}
    (_distinctive if _is_distinctive(secret) else _ordinary).update(spellings)


def _is_distinctive(secret: str) -> bool:
    if secret.isdigit():
        return len(secret) > 19  # longer than a snapshot id
    return len(secret) >= 12 or (len(secret) >= _SHORTEST and not re.fullmatch(r"[A-Za-z_.-]+|[\d.-]+", secret))


def redact(text: str) -> str:
    for secret in sorted((secret for secret in _distinctive.copy() if secret in text), key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    if any(secret in text for secret in _ordinary.copy()):
        text = _LABELLED.sub(lambda match: match[1] + HIDDEN if match[2] in _ordinary else match[0], text)
    if "@" in text:
        text = _URI_PASSWORD.sub(rf"\1{HIDDEN}", text)
    return _SIGNED.sub(rf"\1{HIDDEN}", text) if "Bearer " in text or "X-Amz-" in text else text


def redact_reply(text: str) -> str:
    """Redact a message from a server or library. Unlike `redact`, this also hides secrets that look like words."""
    for secret in [secret for secret in _ordinary.copy() if len(secret) >= _SHORTEST and secret in text]:
        text = re.sub(rf"(?<![\w/.-]){re.escape(secret)}(?![\w/-])", HIDDEN, text)
    return redact(text)


def public_uri(uri: str) -> str:
    """Return `uri` without its user, password and secret parameters, so that it is the same for every user."""
    kept = _PARAMETER.sub(lambda match: "" if is_secret_key(match[1]) or match[1] == "user" else match[0], uri)
    return re.sub(r"://(?!/).*@", "://", kept)


def one_line(reason: object) -> str:
    """Redact and shorten a message from a server or library, which may be a page of HTML or a stack trace."""
    text = " ".join(redact_reply(str(reason)).split()) or type(reason).__name__
    return text if len(text) <= _LONGEST_REASON else text[:_LONGEST_REASON] + "…"
