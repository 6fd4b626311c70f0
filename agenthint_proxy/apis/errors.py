"""Why a body is not read."""


class Unreadable(Exception):
    """A body that cannot be followed. The message is a fixed cause, never a part of the body."""


class TooLarge(Unreadable):
    def __init__(self) -> None:
        super().__init__("too_large")
