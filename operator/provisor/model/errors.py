"""Errors that are shown to the user as one message, with no traceback."""


class ProvisorError(Exception):
    """Something that the user can put right. The command line exits with status 1."""


class InvalidInput(ProvisorError, ValueError):
    """A file, object or option is wrong. The command line exits with status 2."""

    def __init__(self, *, cause: str, fix: str, obj: str = "", field: str = "", file: str = "") -> None:
        super().__init__(cause)
        self.cause, self.fix, self.obj, self.field, self.file = cause, fix, obj, field, file

    def within(self, *, file: str = "", obj: str = "", field: str = "") -> "InvalidInput":
        """The same error with its place filled in; `field` goes before the path it already has."""
        path = ".".join(part for part in (field, self.field) if part).replace(".[", "[")
        return InvalidInput(
            cause=self.cause, fix=self.fix, obj=self.obj or obj, field=path, file=self.file or file
        )

    def __str__(self) -> str:
        # Names and keys come from the input, and a control character in one must not reach a terminal.
        parts = filter(None, (self.file, self.obj, self.field))
        place = [part if part.isprintable() else repr(part) for part in parts]
        return f"{': '.join([*place, self.cause])}; {self.fix}"
