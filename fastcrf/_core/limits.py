"""What fastcrf refuses, and the checks of plain arguments that every layer shares."""

import numbers
from collections.abc import Hashable

from fastcrf._core.machine import memory_size

MAX_LABELS = 32_767  # back-pointers are 16-bit
MAX_INDEX = 2**31 - 1  # attributes, and rows of weights, are numbered in 32 bits
MAX_NAME_BYTES = 1 << 20
MAX_LINE_CHARACTERS = 1 << 22  # in a file
MAX_DOCUMENT = 1 << 28  # bytes or characters of a file that is parsed whole, such as XML
MAX_EXPANSION = 200  # of compressed data, beyond the allowances below; corpora expand 3 to 30 times
GZIP_ALLOWANCE = 64 << 20
FASTA_GZIP_ALLOWANCE = 256 << 20  # a chromosome may begin with tens of millions of N
MAX_TEMPLATE_CHARACTERS = 1 << 20
MAX_TEMPLATE_LINES = 1000
MAX_MACROS = 32  # in a line of a template
MAX_REACH = 1000  # of a macro, in tokens
MAX_REGEX_ATOMS = 1000  # in one of Wapiti's; each costs a pass over the token
MAX_OPEN_SPANS = 2000  # that reach a threshold at one position; each costs a step there
MAX_ENTRY_CHARACTERS = 1000  # in a lexicon
MAX_NESTING = 32  # of dicts in an item, and of tuples in a label
MAX_VALUE = 1e20  # of an attribute; squares and sums of them stay finite
MAX_OBSERVATION = 1e50  # with MAX_VARIANCE, every Gaussian's log density is a valid score
MAX_VARIANCE = 1e120  # and its inverse is the least
MAX_COUNT = 1e9  # a Poisson log density is a small difference of terms this large
MAX_SAMPLE_WEIGHT = 1e12
MAX_WEIGHT = 1e100  # in a file; times any value, it is still a valid score
MAX_SCORE = {64: 1e290, 32: 1e30}  # by precision; a chain's sum stays finite


def require_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Refuse up front what would otherwise get the process killed as pages are touched."""
    if n_bytes > memory_size():
        raise MemoryError(
            f"{what} needs about {n_bytes / 1e9:,.1f} GB, and there is only "
            f"{memory_size() / 1e9:,.1f} GB; {remedy}"
        )


def whole_number(value: object, name: str, least: int) -> int:
    if type(value) is int and value >= least:  # the test below takes a microsecond
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def flag(value: object, name: str) -> bool:
    if not isinstance(value, Hashable) or value not in (True, False):
        raise ValueError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def non_negative(value: object, name: str) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= MAX_VALUE:
        raise ValueError(f"{name} must be a number from 0 to {MAX_VALUE:g}, not {value!r}")
    return float(value)


def one_of(value: object, name: str, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {choices}, not {value!r:.60}")
    return value
