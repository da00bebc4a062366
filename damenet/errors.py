"""The error that a user can act on, and the one place that keeps secrets out of messages.

Every `DamenetError`, every record of our loggers, the status, and all that a stream writes to
standard error pass through `hide_secrets`, so no other code need remember to call it.
"""

import logging
import re
import traceback
from typing import Any

_WORD = r"(?:(?![:;,]\s)\S)+"  # without the punctuation that a sentence puts after it
# Each pattern's group is a secret.
_SECRETS = [
    re.compile(pattern, re.IGNORECASE | re.DOTALL)
    for pattern in (
        # A password may hold @, slashes and spaces, so it runs to the last @ before another URL.
        r"/[^\s:/]*:(?!//)((?:(?!\s\w+://).)*)@",
        r"(?<![^\s'\"=])[^\s:/'\"=]*:(?!//)(\S*)@",
        r"//([^\s:/@]+)@",
        # A query, whatever its names.
        rf"(?://[^\s?]*\?|\?(?=[^\s?]*=))({_WORD})",
        r"(?:(?<!by)pass[a-z]*|pwd?|psk|token|key|secret|auth|streamid)\s*=\s*"
        rf"""("(?:\\.|[^"\\])*"|'[^']*'|{_WORD})""",
        # To the end: SRT's passphrase is often typed unescaped, and its stream ID carries logins.
        r"[?&](?:passphrase|streamid)=(.*)",
    )
]


def hide_secrets(text: str) -> str:
    """Every pattern sees the whole text, since hiding one secret could break another's pattern."""
    shown, hidden_to = "", -1
    for start, end in sorted(m.span(1) for secret in _SECRETS for m in secret.finditer(text)):
        if start > hidden_to:
            shown += f"{text[max(hidden_to, 0) : start]}***"
        hidden_to = max(hidden_to, end)
    return shown + text[max(hidden_to, 0) :]


class DamenetError(Exception):
    """Bad input or a missing part. The message is one line that names the cause."""

    def __init__(self, message: object = "") -> None:
        super().__init__(hide_secrets(str(message)))


def one_line(error: BaseException) -> str:
    """Any error, in words that are fit to show."""
    text = " ".join(str(error).split())
    kind = "" if isinstance(error, DamenetError) else f"{type(error).__name__}: "
    return hide_secrets(kind + text)


def _make_record(*arguments: Any, **keywords: Any) -> logging.LogRecord:
    """A filter would miss the records of child loggers, and the handlers are the user's."""
    record = _make_plain_record(*arguments, **keywords)
    if str(record.name).partition(".")[0] == "damenet":
        record.msg, record.args = hide_secrets(record.getMessage()), ()
        if record.exc_info:
            lines = traceback.format_exception(*record.exc_info)
            record.exc_info, record.exc_text = None, "".join(map(hide_secrets, lines)).rstrip()
    return record


_make_plain_record = logging.getLogRecordFactory()
logging.setLogRecordFactory(_make_record)
