"""Wapiti's regular expressions: a row of atoms on bytes, each once, or with ? or *."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport uint8_t

from fastcrf._features.names cimport Names, append
from fastcrf._features.templates.spelling cimport Function

import re
import string

from fastcrf._core.limits import MAX_REGEX_ATOMS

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


ctypedef struct Attempt:  # to match the atoms from some one on, at some byte
    bint matches
    Py_ssize_t length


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
        PyErr_CheckSignals()
        cdef Attempt* attempts = <Attempt*>PyMem_Malloc((size + 1) * sizeof(Attempt))
        if attempts == NULL:
            raise MemoryError("no room to match a regular expression")
        cdef Py_ssize_t atom, at, start = 0, last_start = 0 if self.at_start else size
        for at in range(size + 1):
            attempts[at] = Attempt(at == size or not self.at_end, 0)
        for atom in reversed(range(len(self.repeats))):
            self.prepend(atom, attempts, <const uint8_t*>text, size)
        while start < last_start and not attempts[start].matches:
            start += 1
        cdef Attempt first = attempts[start]
        PyMem_Free(attempts)
        if self.gives_match:
            size = min(first.length, size - start) if first.matches else 0
            return append(out, NULL, 0, text + start, size)
        if first.matches:
            return append(out, NULL, 0, b"true", 4)
        return append(out, NULL, 0, b"false", 5)

    cdef void prepend(self, Py_ssize_t atom, Attempt* attempts, const uint8_t* text,
                      Py_ssize_t size) noexcept:
        """Turn the later atoms' attempts, one at each byte, into those that begin with `atom`.

        Working from the last atom back takes time in proportion to the token, as backtracking does
        not. A ? tries a byte first, and a * none. Lengths are counted as Wapiti counts them, since
        its models hold the result: the atoms of an attempt that failed after a ? stay counted.
        """
        cdef const char* accepts = <const char*>self.accepts + 256 * atom
        cdef char repeat = (<const char*>self.repeats)[atom]
        cdef Py_ssize_t i, at
        cdef bint takes_byte
        cdef Attempt taken
        for i in range(size + 1):
            at = size - i if repeat == b"*" else i  # after a byte, a * goes on with itself
            takes_byte = at < size and accepts[text[at]]
            taken = Attempt(False, 1)
            if takes_byte:
                taken = Attempt(attempts[at + 1].matches, 1 + attempts[at + 1].length)
            if repeat == b"?" and not taken.matches:
                attempts[at].length = min(attempts[at].length + taken.length - 1, size)
            elif repeat != b"*" or not attempts[at].matches:
                attempts[at] = taken
