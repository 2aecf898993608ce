"""Flatten plain items on several threads at once. `items.pyx` says what an item means.

Plain items are made of exact lists, tuples, dicts, strings, ints and bools, and of floats. No such
object can change or be freed while one thread keeps the GIL, so other threads may read them. That
is safe only as long as:

- `read_together` keeps the GIL, and runs no Python, from starting the threads until they end;
- the `nogil` functions count no references, allocate nothing and raise nothing. They just give up
  on whatever is not plain or not valid, and leave `Items` to read it or to name the mistake;
- no borrowed reference is kept from one call to the next.
"""

cimport cython
from cpython.object cimport PyObject
from cpython.pythread cimport (WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock,
                               PyThread_free_lock, PyThread_release_lock, PyThread_start_new_thread,
                               PyThread_type_lock)
from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from fastcrf._features.items cimport (WAVE, elements_of, is_dict, is_list, is_tuple, next_entry,
                                      prefetch_items, size_of)
from fastcrf._features.names cimport (Name, Names, ascii_of, is_exactly_str, is_plain_ascii,
                                      length_of, words_for)
from fastcrf._kernels.scratch cimport Scratch

import numpy as np

from fastcrf._core.limits import MAX_NAME_BYTES, MAX_VALUE

cdef extern from "Python.h" nogil:  # on these types, each of them only reads memory
    bint is_int "PyLong_CheckExact"(PyObject* value)
    bint is_float "PyFloat_Check"(PyObject* value)
    bint is_compact "PyUnicode_IS_COMPACT"(PyObject* text)
    uint32_t code_point "PyUnicode_READ_CHAR"(PyObject* text, Py_ssize_t i)
    double float_of "PyFloat_AS_DOUBLE"(PyObject* number)
    long long_of "PyLong_AsLongAndOverflow"(PyObject* number, int* overflows)
    PyObject* Py_True
    PyObject* Py_False

cdef enum:
    MAX_PARTS = 8           # of a name: the keys above a value, and the value if it is a string
    BATCH_ITEMS = 1 << 15   # a batch ends after this many items,
    BATCH_WORDS = 1 << 18   # or words of names: some milliseconds, between which Ctrl-C is seen

cdef double LARGEST = MAX_VALUE
cdef Py_ssize_t LONGEST_PART = MAX_NAME_BYTES // (4 * MAX_PARTS) - 1  # so no name is too long


ctypedef struct Reading:
    PyObject** sequences    # those that remain
    const int64_t* offsets  # and their bounds
    Py_ssize_t n_sequences, position
    bint holds_labels       # whether the sequences hold bare strings in place of items
    bint is_plain
    PyObject* parts[MAX_PARTS]
    uint64_t* words         # the batch: records as in `Names`, with room for 2 * BATCH_WORDS
    int64_t* starts
    double* values          # those beyond `n_values` are 1, and not written yet
    Py_ssize_t n_words, n_names, n_items, n_values


cdef inline bint is_text(PyObject* text) noexcept nogil:
    cdef Py_ssize_t i
    if not (is_exactly_str(text) and is_compact(text) and length_of(text) <= LONGEST_PART):
        return False
    if not is_plain_ascii(text):
        for i in range(length_of(text)):
            if 0xD800 <= code_point(text, i) <= 0xDFFF:
                return False
    return True


cdef char* write_utf8(char* out, PyObject* text) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint32_t code, more
    for i in range(length_of(text)):
        code = code_point(text, i)
        more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
        out[0] = <char>(0xFF80 >> more | code >> 6 * more if more else code)
        out += 1
        while more:
            more -= 1
            out[0] = <char>(0x80 | code >> 6 * more & 0x3F)
            out += 1
    return out


cdef inline bint add_name(Reading* reading, Py_ssize_t n_parts) noexcept nogil:
    """Join the parts with colons. It gives up on an item that fills a whole batch."""
    cdef uint64_t* record = reading.words + reading.n_words
    cdef char* out = <char*>(record + 1)
    cdef PyObject* text
    cdef Py_ssize_t i
    for i in range(n_parts):
        text = reading.parts[i]
        if is_plain_ascii(text):
            out = <char*>memcpy(out, ascii_of(text), length_of(text)) + length_of(text)
        else:
            out = write_utf8(out, text)
        out[0] = c":"
        out += 1
    memset(out - 1, 0, 8)
    cdef Py_ssize_t size = out - 1 - <char*>(record + 1)
    (<Name*>record)[0] = Name(<uint32_t>size, <int32_t>reading.n_names)
    reading.n_words += words_for(size)
    reading.n_names += 1
    return reading.n_words < 2 * BATCH_WORDS


cdef inline void pad_values(Reading* reading) noexcept nogil:
    while reading.n_values < reading.n_names:
        reading.values[reading.n_values] = 1
        reading.n_values += 1


cdef inline bint add_number(Reading* reading, double value, Py_ssize_t depth) noexcept nogil:
    if value == 0:
        return True
    if value != 1:
        pad_values(reading)
        reading.values[reading.n_values] = value
        reading.n_values += 1
    return add_name(reading, depth) and fabs(value) <= LARGEST


cdef inline bint add_text(Reading* reading, PyObject* text, Py_ssize_t depth) noexcept nogil:
    reading.parts[depth] = text
    return is_text(text) and add_name(reading, depth + 1)


cdef inline bint add_value(Reading* reading, PyObject* value, Py_ssize_t depth) noexcept nogil:
    cdef int overflows
    cdef long whole
    if is_exactly_str(value):
        return add_text(reading, value, depth)
    if value == Py_True or value == Py_False:
        return add_number(reading, value == Py_True, depth)
    if is_int(value):
        whole = long_of(value, &overflows)
        return not overflows and add_number(reading, <double>whole, depth)
    if is_float(value):
        return add_number(reading, float_of(value), depth)
    return add_item(reading, value, depth)


cdef bint add_item(Reading* reading, PyObject* item, Py_ssize_t depth) noexcept nogil:
    """Add a list or a dict that lies under `depth` keys, or return False."""
    cdef Py_ssize_t i = 0
    cdef PyObject* key
    cdef PyObject* value
    if is_list(item) or is_tuple(item):
        for i in range(size_of(item)):
            if not add_text(reading, elements_of(item)[i], depth):
                return False
        return True
    if not is_dict(item) or depth + 1 == MAX_PARTS:
        return False
    while next_entry(item, &i, &key, &value):
        reading.parts[depth] = key
        if not (is_text(key) and add_value(reading, value, depth + 1)):
            return False
    return True


cdef bint read_batch(Reading* reading) noexcept nogil:
    cdef Py_ssize_t length
    cdef PyObject** items
    cdef PyObject* item
    reading.n_words = reading.n_names = reading.n_items = reading.n_values = 0
    while reading.n_sequences:
        length = reading.offsets[1] - reading.offsets[0]
        if not is_list(reading.sequences[0]) or size_of(reading.sequences[0]) != length:
            return False  # another thread changed it between batches
        items = elements_of(reading.sequences[0])
        while reading.position < length:
            if reading.n_words >= BATCH_WORDS or reading.n_items == BATCH_ITEMS:
                return True
            if reading.position % WAVE == 0:
                prefetch_items(items + reading.position, min(WAVE, length - reading.position))
            item = items[reading.position]
            if not (add_text(reading, item, 0) if reading.holds_labels else
                    add_item(reading, item, 0)):
                return False
            reading.position += 1
            reading.n_items += 1
            reading.starts[reading.n_items] = reading.n_names
        reading.sequences += 1
        reading.offsets += 1
        reading.n_sequences -= 1
        reading.position = 0
    return True


@cython.final
cdef class PlainItems(Scratch):
    """A reader of sequences of known lengths. Each batch of items overwrites the last."""

    cdef readonly Names names
    cdef Reading reading
    cdef PyThread_type_lock busy

    def __init__(self, tuple sequences, offsets, bint holds_labels):
        if len(offsets) != len(sequences) + 1:
            raise ValueError("the list of sequences changed while it was read")
        self.names = Names()
        self.names.reserve(BATCH_WORDS + MAX_NAME_BYTES // 8)  # which makes room for twice that
        self.owned.append(sequences)
        self.reading.sequences = elements_of(<PyObject*>sequences)
        self.reading.offsets = <int64_t*>self.hold(offsets, sizeof(int64_t))
        self.reading.n_sequences = len(sequences)
        self.reading.holds_labels = holds_labels
        self.reading.words = self.names.words
        self.reading.starts = <int64_t*>self.take(BATCH_ITEMS + 1, sizeof(int64_t))
        self.reading.starts[0] = 0
        self.reading.values = <double*>self.take(BATCH_WORDS, sizeof(double))
        self.busy = PyThread_allocate_lock()
        if self.busy == NULL:
            raise MemoryError("no room for a lock")

    def __dealloc__(self):
        if self.busy != NULL:
            PyThread_free_lock(self.busy)

    @property
    def is_finished(self) -> bool:
        return self.reading.n_sequences == 0

    def starts(self) -> Ints:
        return copy_of(self.reading.starts, self.reading.n_items + 1, np.int64)

    def values(self) -> Floats | None:
        if self.reading.n_values:
            pad_values(&self.reading)
            return copy_of(self.reading.values, self.reading.n_values, np.float64)


cdef copy_of(const void* data, Py_ssize_t count, dtype):
    return np.frombuffer(bytearray((<const char*>data)[:8 * count]), dtype)


cdef void work(void* reader) noexcept nogil:
    cdef Reading reading = (<PlainItems>reader).reading  # a copy, which shares no cache line
    reading.is_plain = read_batch(&reading)
    (<PlainItems>reader).reading = reading
    PyThread_release_lock((<PlainItems>reader).busy)


def read_together(list readers) -> bool:
    """Have distinct `PlainItems` read a batch each, in parallel; return whether all was plain."""
    cdef PlainItems reader
    cdef bint is_plain = True
    for reader in reversed(readers):
        PyThread_acquire_lock(reader.busy, WAIT_LOCK)
        if reader is readers[0] or <long>PyThread_start_new_thread(work, <void*>reader) == -1:
            work(<void*>reader)
    for reader in readers:
        PyThread_acquire_lock(reader.busy, WAIT_LOCK)
        PyThread_release_lock(reader.busy)
        reader.names.used, reader.names.count = reader.reading.n_words, reader.reading.n_names
        is_plain &= reader.reading.is_plain
    return is_plain
