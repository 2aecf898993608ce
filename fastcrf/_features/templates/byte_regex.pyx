"""Wapiti's regular expressions: a row of atoms on bytes, each once, or with ? or *."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport uint8_t

from fastcrf._features.names cimport Names, append
from fastcrf._features.templates.spelling cimport Function

import re
import string

from fastcrf._core.limits import MAX_REGEX_ATOMS

cdef enum:
    STEPS_BETWEEN_SIGNALS = 1 << 20

_ATOM = re.compile(rb"(\\.|[^\\*?])([*?]?)", re.DOTALL)
_CLASSES = {
    "a": string.ascii_letters,
    "d": string.digits,
    "l": string.ascii_lowercase,
    "p": string.punctuation,
    "s": string.whitespace,
    "u": string.ascii_uppercase,
    "w": string.ascii_letters + string.digits,
}


cdef bytes flags_of(bytes atom):
    """Flag which of the 256 bytes an atom of the pattern accepts."""
    letter = chr(atom[len(atom) - 1])
    if atom == b".":
        return bytes([True] * 256)
    if len(atom) == 2 and letter.lower() in _CLASSES:
        members = _CLASSES[letter.lower()]
        return bytes([(chr(byte) in members) != letter.isupper() for byte in range(256)])
    return bytes([chr(byte) == letter for byte in range(256)])


@cython.final
cdef class ByteRegex(Function):
    """A regular expression of Wapiti's, which gives its first match, or else "true" or "false"."""

    cdef bytes accepts, repeats  # for each atom 256 flags; and its *, its ?, or a space
    cdef bint at_start, at_end, gives_match
    cdef size_t steps

    def __init__(self, bytes pattern, bint gives_match):
        self.gives_match, self.at_start = gives_match, pattern.startswith(b"^")
        pattern = pattern.removeprefix(b"^")
        atoms = _ATOM.findall(pattern)
        if sum([len(atom) + len(repeat) for atom, repeat in atoms]) != len(pattern):
            raise ValueError("its regular expression has a * or ? that follows no character")
        if len(atoms) > MAX_REGEX_ATOMS:
            raise ValueError(f"its regular expression is over {MAX_REGEX_ATOMS} characters")
        self.at_end = atoms[len(atoms) - 1:] == [(b"$", b"")]
        del atoms[len(atoms) - self.at_end:]
        self.accepts = b"".join([flags_of(atom) for atom, _ in atoms])
        self.repeats = b"".join([repeat or b" " for _, repeat in atoms])

    cdef int apply(self, Names out, const char* text, Py_ssize_t size) except -1:
        cdef const uint8_t* first = <const uint8_t*>text
        cdef Py_ssize_t start, length
        for start in range(1 if self.at_start else size + 1):
            length = 0
            if not self.matches(0, first + start, first + size, &length):
                continue
            if self.gives_match:
                return append(out, NULL, 0, text + start, min(length, size - start))
            return append(out, NULL, 0, b"true", 4)
        return append(out, NULL, 0, b"false", 0 if self.gives_match else 5)

    cdef int matches(self, Py_ssize_t atom, const uint8_t* at, const uint8_t* end,
                     Py_ssize_t* length) except -1:
        """Tell whether the atoms from this one on match here. ? tries a byte first, and * none.

        `length` is counted as Wapiti counts it, since its models hold the result: the atoms of an
        attempt that failed after a ? stay counted.
        """
        self.steps += 1
        if self.steps % STEPS_BETWEEN_SIGNALS == 0:
            PyErr_CheckSignals()
        if atom == len(self.repeats):
            return at == end or not self.at_end
        cdef const char* accepts = <const char*>self.accepts + 256 * atom
        cdef char repeat = (<const char*>self.repeats)[atom]
        cdef Py_ssize_t before = length[0]
        if repeat == b"*":
            while not self.matches(atom + 1, at, end, length):
                length[0] = before = before + 1
                if at == end or not accepts[at[0]]:
                    return False
                at += 1
            return True
        if repeat == b"?":
            if at < end and accepts[at[0]]:
                length[0] += 1
                if self.matches(atom + 1, at + 1, end, length):
                    return True
                length[0] -= 1
            return self.matches(atom + 1, at, end, length)
        length[0] += 1
        return at < end and accepts[at[0]] and self.matches(atom + 1, at + 1, end, length)
