"""The error that a user can act on."""


class DamenetError(Exception):
    """Bad input or a missing part. The message is one line that names the cause."""
