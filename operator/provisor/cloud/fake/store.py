"""Where the fake cloud keeps its instances and faults, and the store that does so in memory."""

from collections.abc import Sequence
from typing import Any, Protocol

from msgspec.structs import replace

from provisor.cloud.fake.faults import Faults
from provisor.cloud.fake.records import Record
from provisor.model.catalog import Catalog


class Store(Protocol):
    """A call that fails raises CloudError. The cloud makes one call at a time."""

    def faults(self) -> Faults: ...

    def set_faults(self, **fields: Any) -> None: ...

    def publish(self, catalog: Catalog) -> None:
        """Let other processes see what is on sale."""

    def all(self) -> list[Record]: ...

    def warned(self) -> list[Record]:
        """Those that have a notice."""

    def get(self, name: str) -> Record | None: ...

    def add(self, records: Sequence[Record]) -> None:
        """In order, leaving alone any that exists. It may fail part of the way through."""

    def change(self, name: str, **fields: Any) -> None: ...

    def remove(self, name: str) -> None: ...


class MemoryStore:
    def __init__(self) -> None:
        self._faults = Faults()
        self._records: dict[str, Record] = {}

    def faults(self) -> Faults:
        return self._faults

    def set_faults(self, **fields: Any) -> None:
        self._faults = replace(self._faults, **fields)

    def publish(self, catalog: Catalog) -> None:
        """No other process can see this store."""

    def all(self) -> list[Record]:
        return list(self._records.values())

    def warned(self) -> list[Record]:
        return [record for record in self._records.values() if record.notice]

    def get(self, name: str) -> Record | None:
        return self._records.get(name)

    def add(self, records: Sequence[Record]) -> None:
        for record in records:
            self._records.setdefault(record.id, record)

    def change(self, name: str, **fields: Any) -> None:
        if name in self._records:
            self._records[name] = replace(self._records[name], **fields)

    def remove(self, name: str) -> None:
        self._records.pop(name, None)
