"""Flatten items, dicts and lists of strings, into attribute names and values."""

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_GET_SIZE, PyByteArray_Resize
from cpython.list cimport PyList_GET_ITEM
from cpython.object cimport PyObject
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.math cimport fabs
from libc.stdint cimport int64_t
from libc.string cimport memchr, memcpy

from fastcrf._features.names cimport (FREE_THREADED, Names, append, ascii_of, is_exactly_str,
                                      is_plain_ascii, length_of, steady)

import numbers
from collections.abc import Mapping, Set

import numpy as np

from fastcrf._core.errors import BadPlace
from fastcrf._core.limits import MAX_NAME_BYTES, MAX_NESTING, MAX_VALUE

cdef extern from "simd/prefetch.h" nogil:
    void prefetch(const void* address)

cdef extern from "Python.h":
    ctypedef struct PyDictObject:
        void* ma_keys

cdef double LARGEST = MAX_VALUE
cdef Py_ssize_t LONGEST = MAX_NAME_BYTES, DEEPEST = MAX_NESTING


class BadItem(Exception):
    """An item cannot be read. `Items.read` adds the place to the cause."""


cdef inline char* room_in(bytearray buffer, Py_ssize_t at, Py_ssize_t size) except NULL:
    if at + size >= PyByteArray_GET_SIZE(buffer):
        PyByteArray_Resize(buffer, 2 * (at + size) + 256)
    return PyByteArray_AS_STRING(buffer) + at


cdef inline void prefetch_text(PyObject* text) noexcept nogil:
    prefetch(text)
    prefetch(<char*>text + 56)  # where the characters are


cdef void prefetch_items(PyObject** items, Py_ssize_t count) noexcept nogil:
    """Fetch the items, then their tables, and then what those point to."""
    cdef Py_ssize_t i, j
    cdef PyObject* value
    for j in range(count):
        prefetch_text(items[j])
    for j in range(count):
        if is_list(items[j]):
            prefetch(elements_of(items[j]))
        elif is_dict(items[j]):
            for i in range(4):
                prefetch(<char*>(<PyDictObject*>items[j]).ma_keys + 64 * i)
    for j in range(count):
        if is_list(items[j]) or is_tuple(items[j]):
            for i in range(size_of(items[j])):
                prefetch_text(elements_of(items[j])[i])
        elif is_dict(items[j]):
            i = 0
            while next_entry(items[j], &i, NULL, &value):
                prefetch_text(value)


@cython.final
cdef class Items:
    """The items of some sequences. Arrays among the values go to `takes_array`, if it will."""

    cdef readonly Names names
    cdef readonly Py_ssize_t count
    cdef readonly list arrays  # (key, position, array)
    cdef bytearray ends        # int64 per item: how many names there are so far
    cdef bytearray numbers     # double per name; None while all are 1
    cdef bytearray prefix      # the keys above the current value, each with its colon
    cdef bytes escaped
    cdef object takes_array
    cdef bint as_crfsuite      # any item but a dict is a list of names, and a NUL ends a name
    cdef bint keeps_zeros

    def __init__(self, takes_array, bint as_crfsuite=False, bint keeps_zeros=False):
        self.as_crfsuite, self.keeps_zeros = as_crfsuite, keeps_zeros
        self.names, self.arrays, self.takes_array = Names(), [], takes_array
        # A short sentence then fits without growing anything.
        self.ends, self.prefix = bytearray(256), bytearray(64)
        self.names.reserve(512)

    def starts(self) -> Ints:
        return np.frombuffer(self.ends, np.int64, self.count + 1)

    def values(self) -> Floats | None:
        if self.numbers is not None:
            return np.frombuffer(self.numbers, float, self.names.count)

    def read(self, list sequence, Py_ssize_t number) -> int:
        """Add the items of a sequence, which errors call by `number`, and return how many."""
        cdef Py_ssize_t j, first = self.count
        for item in steady(sequence):
            j = self.count - first
            if j % WAVE == 0 and not FREE_THREADED:  # it borrows from the items too
                prefetch_items(elements_of(<PyObject*>sequence) + j, min(WAVE, len(sequence) - j))
            try:
                if type(item) is list:
                    self.add_list(<list>item, 0)
                elif type(item) is dict:
                    self.add_dict(<dict>item, 0, 0)
                else:
                    self.add_unusual(item)
            except BadItem as error:
                raise BadPlace(number, self.count - first, str(error)) from None
            self.count += 1
            (<int64_t*>room_in(self.ends, 8 * self.count, 8))[0] = self.names.count
        return self.count - first

    cdef add_unusual(self, item):
        if self.as_crfsuite and not isinstance(item, dict) and hasattr(item, "__len__"):
            self.add_list(in_order(item), 0)
        elif isinstance(item, Mapping):
            self.add_dict(dict(item), 0, 0)
        elif isinstance(item, (str, bytes)):
            raise BadItem(
                f"the item is the string {item[:40]!r}. X is a list of sequences, each a list of "
                "items, and an item is a dict or a list of strings: pass [sentence] for a single "
                'sentence, and template="words" to fit on bare words')
        elif isinstance(item, (list, tuple, Set, np.ndarray)) and getattr(item, "ndim", 1) == 1:
            self.add_list(in_order(item), 0)
        else:
            raise BadItem(
                f"an item is a dict or a list of strings, not {type(item).__name__}; "
                "X is a list of sequences, each a list of items or a 2-D array")

    cdef inline const char* text_of(self, PyObject* text, Py_ssize_t* size,
                                    Py_ssize_t at) except NULL:
        """Return a name's UTF-8. Counting the borrowed reference would write to every string."""
        if is_exactly_str(text) and is_plain_ascii(text) and at + length_of(text) <= LONGEST:
            size[0] = length_of(text)
            return ascii_of(text)
        return self.other_text_of(<object>text, size, at)

    cdef const char* other_text_of(self, text, Py_ssize_t* size, Py_ssize_t at) except NULL:
        cdef const char* utf8
        if isinstance(text, str):
            try:
                utf8 = PyUnicode_AsUTF8AndSize(text, size)
            except UnicodeEncodeError:
                utf8 = self.escape(text, size)
        elif isinstance(text, bytes):
            utf8, size[0] = <bytes>text, len(<bytes>text)
        else:
            raise BadItem(
                f"attribute names are strings, but {self.key_note(at)}{text!r:.40} is "
                f"{type(text).__name__}; pass a number as a dict value"
                + ("" if self.as_crfsuite else ", an embedding as an np.array, or a whole "
                                               "sequence as a 2-D array"))
        if at + size[0] > LONGEST:
            raise BadItem(f"an attribute name is longer than {LONGEST:,} bytes")
        return utf8

    cdef const char* escape(self, text, Py_ssize_t* size) except NULL:
        """Recover the bytes of a name that `attributes_` shows with surrogate escapes."""
        try:
            self.escaped = str.encode(text, "utf-8", "surrogateescape")
        except UnicodeEncodeError:
            raise BadItem(f"{text!r:.40} is not valid Unicode") from None
        size[0] = len(self.escaped)
        return self.escaped

    cdef str key(self, Py_ssize_t at):
        return self.prefix[:at - 1].decode("utf-8", "surrogateescape")

    cdef str key_note(self, Py_ssize_t at):
        return f"under key {self.key(at)!r}, " if at else ""

    cdef inline int add_name(self, Py_ssize_t at, const char* text, Py_ssize_t size) except -1:
        cdef const char* prefix = PyByteArray_AS_STRING(self.prefix)
        cdef const char* nul
        if self.as_crfsuite:
            if at and (nul := <const char*>memchr(prefix, 0, at)):
                at, size = nul - prefix, 0
            elif nul := <const char*>memchr(text, 0, size):
                size = nul - text
        return append(self.names, prefix, at, text, size)

    cdef inline int add_text(self, PyObject* text, Py_ssize_t at) except -1:
        """Add the attribute prefix[:at] + text, with the value 1."""
        cdef Py_ssize_t size
        cdef const char* utf8 = self.text_of(text, &size, at)
        if self.numbers is not None:
            (<double*>room_in(self.numbers, 8 * self.names.count, 8))[0] = 1
        return self.add_name(at, utf8, size)

    cdef inline int add_number(self, double value, Py_ssize_t at) except -1:
        """Add the attribute prefix[:at], less its colon, unless its value is 0."""
        if value == 0 and not self.keeps_zeros:
            return 0
        if not fabs(value) <= LARGEST:
            raise BadItem(f"the value of key {self.key(at)!r} is {value}; "
                          f"it must be finite and within ±{LARGEST:g}")
        if value != 1 and self.numbers is None:
            self.numbers = bytearray(np.ones(self.names.count).data)
        if self.numbers is not None:
            (<double*>room_in(self.numbers, 8 * self.names.count, 8))[0] = value
        return self.add_name(0, PyByteArray_AS_STRING(self.prefix), at - 1)

    cdef int add_list(self, list texts, Py_ssize_t at) except -1:
        cdef Py_ssize_t i = 0
        texts = steady(texts)
        while i < len(texts):
            self.add_text(PyList_GET_ITEM(texts, i), at)
            i += 1
        return 0

    cdef inline Py_ssize_t descend(self, key, Py_ssize_t at) except -1:
        """Put a key and a colon after prefix[:at], and return the new length."""
        cdef Py_ssize_t size
        cdef const char* utf8 = self.text_of(<PyObject*>key, &size, at)
        cdef char* out = room_in(self.prefix, at, size + 1)
        memcpy(out, utf8, size)
        out[size] = c":"
        return at + size + 1

    cdef int add_dict(self, dict item, Py_ssize_t at, Py_ssize_t depth) except -1:
        cdef Py_ssize_t below
        if depth >= DEEPEST:
            raise BadItem(f"dicts nest more than {DEEPEST} deep")
        for key, value in item.items():
            below = self.descend(key, at)
            if isinstance(value, (str, bytes)):
                self.add_text(<PyObject*>value, below)
            elif value is True or value is False:
                self.add_number(value is True, below)
            elif isinstance(value, float):
                self.add_number(value, below)
            elif type(value) is dict:
                self.add_dict(<dict>value, below, depth + 1)
            elif type(value) is list:
                self.add_list(<list>value, below)
            elif value is not None or self.as_crfsuite:  # None is a struct's absent key
                self.add_other(value, below, depth)
        return 0

    cdef add_other(self, value, Py_ssize_t at, Py_ssize_t depth):
        if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "biuf":
            key = bytes(self.prefix[:at - 1])
            if self.takes_array is not None and self.takes_array(key, len(value)):
                self.arrays.append((key, self.count, np.array(value, float)))
            else:
                for column, number in enumerate(value.tolist()):
                    self.add_number(number, self.descend(str(column), at))
        elif isinstance(value, (int, np.bool_, numbers.Real)):
            self.add_number(max(min(value, 1e308), -1e308) if type(value) is int else value, at)
        elif isinstance(value, Mapping):
            self.add_dict(dict(value), at, depth + 1)
        elif isinstance(value, (list, tuple, Set)):
            self.add_list(in_order(value), at)
        elif self.as_crfsuite and hasattr(value, "__float__") and not getattr(value, "ndim", 0):
            self.add_number(float(value), at)
        else:
            raise BadItem(
                f"the value of key {self.key(at)!r} is {value!r:.40}; it must be a string, a "
                "number, a list of strings, a dict or a 1-D array of numbers")


cdef list in_order(collection):
    """List a collection. A set is sorted, so that every process numbers attributes alike."""
    return sorted(collection, key=repr) if isinstance(collection, Set) else list(collection)
