"""The exception type for errors that are reported to the user without a traceback."""


class UserError(Exception):
    """Invalid input or configuration. The message names the file, line or key, and how to fix the error."""
