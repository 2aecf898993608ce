"""Read tokens into a list of names for each of their fields."""

cimport cython
from cpython.object cimport PyObject
from cpython.sequence cimport PySequence_Fast_GET_ITEM, PySequence_Fast_GET_SIZE
from libc.stdint cimport int64_t

from fastcrf._features.names cimport (FREE_THREADED, Names, append, ascii_of, is_exactly_str,
                                      is_plain_ascii, length_of, steady)
from fastcrf._kernels.scratch cimport Scratch

import numpy as np

from fastcrf._core.errors import BadPlace
from fastcrf._core.limits import MAX_NAME_BYTES

cdef extern from "simd/prefetch.h" nogil:
    void prefetch(const void* address)

cdef enum:
    WAVE = 32  # tokens fetched together, since reading mostly waits for memory

cdef Py_ssize_t LONGEST = MAX_NAME_BYTES


cdef inline int add_text(Names names, PyObject* text) except -1:
    if is_exactly_str(text) and is_plain_ascii(text) and length_of(text) <= LONGEST:
        return append(names, NULL, 0, ascii_of(text), length_of(text))
    return add_other(names, <object>text)


cdef int add_other(Names names, text) except -1:
    if not isinstance(text, (str, bytes)):
        raise ValueError(f"a token's columns are strings, not {text!r:.40}")
    cdef bytes utf8 = str.encode(text, "utf-8", "surrogateescape") if isinstance(text, str) else (
        bytes(text))
    if len(utf8) > LONGEST:
        raise ValueError(f"a token is longer than {LONGEST:,} bytes")
    return append(names, NULL, 0, utf8, len(utf8))


def names_of(texts) -> Names:
    cdef Names names = Names()
    for text in texts:
        add_text(names, <PyObject*>text)
    return names


@cython.final
cdef class Tokens(Scratch):
    """The tokens of some sequences: a list of names for each of the ascending `columns`.

    A token needs `width` fields, and any later ones that it lacks are empty.
    """

    cdef readonly list fields
    cdef readonly Py_ssize_t count
    cdef tuple columns
    cdef Py_ssize_t width

    def __init__(self, tuple columns, Py_ssize_t width):
        self.columns, self.width = columns, width if columns else 0
        self.fields = [Names() for _ in columns]

    def read_all(self, list sequences, Py_ssize_t first) -> Ints:
        """Add lists of tokens, numbered from `first`, and return their offsets."""
        sequences = steady(sequences)
        cdef Py_ssize_t s, n = len(sequences)
        offsets = np.empty(n + 1, np.int64)
        cdef int64_t* out = <int64_t*>self.hold(offsets, sizeof(int64_t))
        out[0] = 0
        for s in range(n):
            if s + 1 < n and type(sequences[s + 1]) is list:
                later = <list>sequences[s + 1]
                prefetch_tokens(later, 0, min(len(later), WAVE), 0)
            out[s + 1] = out[s] + self.read(sequences[s], first + s)
        return offsets

    cpdef Py_ssize_t read(self, list sequence, Py_ssize_t number) except -1:
        """Add the tokens of a sequence, which errors call by `number`, and return how many."""
        cdef Py_ssize_t i, column, j = 0, size = -1
        cdef bint is_word_enough = self.width == 1 and self.columns[0] == 0
        sequence = steady(sequence)
        try:
            while j < len(sequence):
                if j % WAVE == 0:
                    prefetch_tokens(sequence, j, min(j + WAVE, len(sequence)), self.width)
                token = sequence[j]
                if is_word_enough and isinstance(token, str):
                    add_text(<Names>self.fields[0], <PyObject*>token)
                    for i in range(1, len(self.fields)):
                        append(<Names>self.fields[i], NULL, 0, b"", 0)
                else:
                    if type(token) is not tuple and type(token) is not list:
                        token = columns_of(token)
                    if type(token) is list:  # it might be a sentence, nested once too often
                        token = steady(<list>token)
                        if size >= 0 and size != len(token):
                            raise ValueError(f"the token has {len(token)} columns, and the one "
                                             f"before {size}; X is a list of lists of tokens")
                        size = len(token)
                    for i in range(len(self.columns)):
                        if PySequence_Fast_GET_SIZE(token) < self.width:
                            raise ValueError(f"the template reads column {self.width - 1}, counted "
                                             f"from 0, but the token is {token!r:.60}")
                        column = self.columns[i]
                        if column < PySequence_Fast_GET_SIZE(token):
                            add_text(<Names>self.fields[i], PySequence_Fast_GET_ITEM(token, column))
                        else:
                            append(<Names>self.fields[i], NULL, 0, b"", 0)
                j += 1
        except ValueError as error:
            raise BadPlace(number, j, str(error)) from None
        self.count += j
        return j


cdef void prefetch_tokens(list sequence, Py_ssize_t low, Py_ssize_t high,
                          Py_ssize_t width) noexcept:
    """Fetch some tokens, and the first `width` fields of those that have fields."""
    cdef Py_ssize_t i, j
    if FREE_THREADED:  # another thread may be changing them
        return
    for j in range(low, high):
        prefetch(PySequence_Fast_GET_ITEM(sequence, j))
    for j in range(low, high if width else low):
        token = sequence[j]
        if type(token) is tuple or type(token) is list:
            for i in range(min(PySequence_Fast_GET_SIZE(token), width)):
                prefetch(PySequence_Fast_GET_ITEM(token, i))
                prefetch(<char*>PySequence_Fast_GET_ITEM(token, i) + 56)  # where the characters are


cdef tuple columns_of(token):
    if isinstance(token, (str, bytes)):
        return (token,)
    if isinstance(token, (tuple, list, np.ndarray)) and getattr(token, "ndim", 1) == 1:
        return tuple(token)
    raise ValueError("with a template, a token is a string or a tuple of strings, "
                     f"not {type(token).__name__}")
