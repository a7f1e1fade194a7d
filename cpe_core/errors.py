"""The one error that users see without a traceback."""


class InputError(ValueError):
    """Something the user gave is wrong. The message names the file and the cause."""
