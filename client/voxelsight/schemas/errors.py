"""Errors whose messages are written for the user, and so are shown without a traceback."""


class VoxelsightError(Exception):
    """Something went wrong that the message explains."""


class InputError(VoxelsightError):
    """A file or a request cannot be used. The message names the cause and the remedy."""


class Stopped(Exception):
    """A step was asked to stop, and has saved what it could."""


class JobFailed(VoxelsightError):
    """A job failed or was cancelled, for a reason other than its input."""
