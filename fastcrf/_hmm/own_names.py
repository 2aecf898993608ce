"""Lets a user's subclass keep its own use of a name that is also one of `HMM`'s newer options.

A subclass written before an option existed may have an option, attribute or method of that name.
It keeps its meaning there, and the base class reads the option's default instead.
"""

from __future__ import annotations

import dis
import inspect
from typing import Any, ClassVar

from fastcrf._base.estimator import Estimator

# The options that put a model together, with their defaults.
PARTS: dict[str, Any] = {
    "emissions": None,
    "transition_covariates": (),
    "stationary": False,
    "sequence_column": None,
}
# The options that take one of a few words, the default first.
CHOICES = {"algorithm": ("auto", "baum-welch"), "unseen": ("missing", "impossible", "error")}


class OwnNames(Estimator):
    """Reads the options in `PARTS` and `CHOICES`, unless a subclass has taken their names."""

    _own_options: ClassVar[frozenset[str]] = frozenset()  # those that a subclass declares
    _undeclared: ClassVar[frozenset[str]] = frozenset()  # `_own_options` that are not fields

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        defaults = super()._defaults()
        if not cls._undeclared or "__init__" in _members(cls):
            return defaults
        return {name: value for name, value in defaults.items() if name not in cls._undeclared}

    def _part(self, name: str) -> Any:
        """One of `PARTS`, or its default where a subclass has its own use for the name."""
        return PARTS[name] if name in self._own_options else getattr(self, name)

    def _option(self, name: str) -> str:
        """One of `CHOICES`, or its default where a subclass has its own use for the name."""
        value, choices = getattr(self, name), CHOICES[name]
        if name not in self._own_options:
            if isinstance(value, str) and value in choices:
                return value
            if type(self).__module__ == "fastcrf":  # a subclass's __init__ may have set it
                raise ValueError(f"{name} must be one of {choices}, not {value!r:.60}")
        return choices[0]


def note_own_names(cls: type[OwnNames]) -> None:
    """Record which of the options' names a new subclass uses for itself."""
    cls._own_options |= CHOICES.keys() & {*vars(cls), *inspect.get_annotations(cls)}
    if not cls.__module__.startswith("fastcrf."):
        declared = PARTS.keys() & inspect.get_annotations(cls)
        undeclared = (PARTS.keys() & _members(cls)) - declared - cls._own_options
        cls._own_options |= declared | undeclared
        cls._undeclared |= undeclared
        if undeclared:
            cls.__setattr__ = _keeping_own  # type: ignore[method-assign, assignment]


def _members(cls: type) -> set[str]:
    """What a user's classes define, and the attributes that their methods set."""
    names = set()
    for base in cls.__mro__:
        if base.__module__.partition(".")[0] in ("fastcrf", "abc", "builtins"):
            continue
        for name, member in vars(base).items():
            if inspect.isfunction(member) and member.__code__.co_filename == "<string>":
                continue  # a dataclass's constructor sets every option
            names.add(name)
            if inspect.isfunction(member):
                steps = dis.get_instructions(member)
                names |= {step.argval for step in steps if step.opname == "STORE_ATTR"}
    return names


def _keeping_own(hmm: OwnNames, name: str, value: Any) -> None:
    """The constructor's default must not hide what a subclass has under the same name."""
    is_default = name in hmm._undeclared and value is PARTS[name] and "unseen" not in vars(hmm)
    if not (is_default and (name in vars(hmm) or getattr(type(hmm), name) is not value)):
        super(OwnNames, hmm).__setattr__(name, value)
