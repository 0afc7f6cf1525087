from tests.builders import NOW


class Clock:
    """Time that passes only when a test says so."""

    def __init__(self, now=NOW):
        self.now = now

    def __call__(self):
        return self.now
