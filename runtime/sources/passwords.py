"""Keep a camera's password out of everything that is shown or stored."""

import re
from urllib.parse import quote, unquote

_SECRETS = (
    # Up to the last @, because a password may hold one, and slashes and spaces too.
    re.compile(r"(:/+[^\s:/]*:|(?:^|\s)[^\s:/]+:(?!/)).*(?=@)", re.DOTALL),
    re.compile(
        r"""((?:pass\w*|pwd?|psk|token|key|secret|auth)\s*=\s*)(?:"(?:\\.|[^"])*"|'[^']*'|[^\s&]+)""",
        re.IGNORECASE,
    ),
)
_LOGIN = re.compile(r"(\w+://[^:/]*:)(?!\d+/)(.*)(@[^@]*)", re.DOTALL)


def hide_passwords(text: str) -> str:
    for secret in _SECRETS:
        text = secret.sub(r"\1***", text)
    return text


def escape_password(url: str) -> str:
    """Let a password be typed as it is: a bare `#`, `/` or `?` would end the host's name."""
    login = _LOGIN.fullmatch(url)
    return url if login is None else login[1] + quote(unquote(login[2]), safe="") + login[3]
