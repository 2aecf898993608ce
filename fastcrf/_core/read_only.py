"""Lists and dicts for fitted attributes, which refuse a change that the model would not see.

They compare, print and serialise as plain ones do, and their copies are plain.
"""

from typing import Any, NoReturn


def refuse_change(*arguments: object, **options: object) -> NoReturn:
    raise ValueError("a fitted attribute is read-only; change its .copy(), or fit the model again")


class ReadOnlyList(list[Any]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = refuse_change
    append = extend = insert = pop = remove = clear = sort = reverse = refuse_change

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class ReadOnlyDict(dict[Any, Any]):
    __setitem__ = __delitem__ = __ior__ = refuse_change
    update = setdefault = pop = popitem = clear = refuse_change

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
