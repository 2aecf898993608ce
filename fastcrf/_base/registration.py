"""Register a class under the name that saved models give it."""

from typing import Any


class Registration:
    """A class attribute that enters its class in `_kinds`, at first and whenever it is unpickled.

    cloudpickle, which joblib and Dask use, sends a script's class as an empty class followed by
    its attributes. `__init_subclass__` sees only the empty one, which is thrown away if the
    process has the class already. This attribute arrives with the class that is kept.
    """

    def __init__(self, cls: Any, kind: str) -> None:
        self._cls, self._kind = cls, kind
        cls._kinds[kind] = cls

    def __reduce__(self) -> tuple[Any, ...]:
        return Registration, (self._cls, self._kind)
