"""Keep a camera's password out of everything that is shown or stored."""

import re
from urllib.parse import quote, unquote

# Each pattern's group is a secret.
_SECRETS = (
    # Up to the last @, because a password may hold one, and slashes and spaces too.
    re.compile(r"(?::/+[^\s:/]*:|(?:^|\s)[^\s:/]+:(?!/))(.*)(?=@)", re.DOTALL),
    re.compile(
        r"""(?:pass\w*|pwd?|psk|token|key|secret|auth|streamid)\s*=\s*"""
        r"""("(?:\\.|[^"])*"|'[^']*'|[^\s&]+)""",
        re.IGNORECASE,
    ),
    # To the end: SRT's passphrase is often typed unescaped, and its stream ID carries logins.
    re.compile(r"[?&](?:passphrase|streamid)=(.*)", re.IGNORECASE | re.DOTALL),
)
_LOGIN = re.compile(r"(\w+://[^:/]*:)(?!\d+/)(.*)(@[^@]*)", re.DOTALL)


def hide_passwords(text: str) -> str:
    """Every pattern sees the whole text, since hiding one secret could break another's pattern."""
    shown, hidden_to = "", -1
    for start, end in sorted(m.span(1) for secret in _SECRETS for m in secret.finditer(text)):
        if start > hidden_to:
            shown += f"{text[max(hidden_to, 0) : start]}***"
        hidden_to = max(hidden_to, end)
    return shown + text[max(hidden_to, 0) :]


def escape_password(url: str) -> str:
    """Let a password be typed as it is: a bare `#`, `/` or `?` would end the host's name."""
    login = _LOGIN.fullmatch(url)
    return url if login is None else login[1] + quote(unquote(login[2]), safe="") + login[3]
