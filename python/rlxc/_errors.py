class Error(RuntimeError):
    """The base of rlxc's errors. The last line of the message starts with `Fix:`."""

    __module__ = "rlxc"

    def __init__(self, cause: str, fix: str | None = None) -> None:
        super().__init__(cause if fix is None else f"{cause}\n  Fix: {fix}")


class ModelError(Error):
    """A model or package cannot be read, compiled or written."""

    __module__ = "rlxc"


class InputError(Error, ValueError):
    """An argument, or an input to a run, is not one that rlxc can take."""

    __module__ = "rlxc"


class DeviceError(Error):
    """The device that was asked for is missing or was lost."""

    __module__ = "rlxc"
