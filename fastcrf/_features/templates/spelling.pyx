"""The string functions of a template's macros, for any script. ASCII needs no Python string."""

cimport cython
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memset

from fastcrf._features.names cimport Name, Names, append, words_for

from unicodedata import category, name


cdef inline bint is_mark(Py_UCS4 c):
    return c >= 0x300 and (c == 0x200D or 0x1F3FB <= c <= 0x1F3FF or category(c)[0] == "M")


cdef inline bint is_joined(str text, Py_ssize_t i):
    """Tell whether code point i, such as an accent or a tone, joins the character before it."""
    return i > 0 and is_mark(text[i])


cdef str prefix(str text, Py_ssize_t n):
    cdef Py_ssize_t i
    for i in range(len(text)):
        n -= not is_joined(text, i)
        if n < 0:
            return text[:i]
    return text


cdef str suffix(str text, Py_ssize_t n):
    cdef Py_ssize_t i
    for i in range(len(text) - 1, 0, -1):
        n -= not is_joined(text, i)
        if n == 0:
            return text[i:]
    return text


cdef str kind_of(Py_UCS4 c):
    if c.isupper() or c.istitle():
        return "X"
    if c.islower():
        return "x"
    if c.isdecimal():
        return "d"
    # Which letters are numeric changes between Pythons, and a saved model must not.
    if c in "零一二三四五六七八九十百千万萬亿億" or c.isnumeric() and not c.isalpha():
        return "n"
    if c.isalpha():  # without case, what tells words apart is a change of script
        return f"({name(c, '').partition(' ')[0]})"
    return c


cdef str shape(str text):
    """Replace each character by its kind, and cut each run of one kind to a single letter."""
    cdef Py_ssize_t i
    cdef list kinds = []
    cdef str kind, last = ""
    for i in range(len(text)):
        if not is_joined(text, i):
            kind = kind_of(text[i])
            if kind != last:
                kinds.append(kind)
            last = kind
    return "".join(kinds)


cdef inline bint is_ascii(const char* text, Py_ssize_t size) noexcept:
    """Tell whether a record's text, which is padded with zeros to whole words, is ASCII."""
    cdef uint64_t bits = 0
    cdef Py_ssize_t i
    for i in range(words_for(size) - 1):
        bits |= (<const uint64_t*>text)[i]
    return not bits & 0x8080808080808080ULL


cdef inline str decoded(const char* text, Py_ssize_t size):
    return text[:size].decode("utf-8", "surrogateescape")


cdef int append_text(Names out, str text) except -1:
    cdef bytes utf8 = text.encode("utf-8", "surrogateescape")
    return append(out, NULL, 0, utf8, len(utf8))


cdef class Function:
    cpdef Names map(self, Names names):
        """Apply the function to each name."""
        cdef Names out = Names()
        cdef Py_ssize_t size, at = 0
        out.reserve(names.used // 2)
        while at < names.used:
            size = (<Name*>(names.words + at)).size
            self.apply(out, <const char*>(names.words + at + 1), size)
            at += words_for(size)
        return out

    cdef int apply(self, Names out, const char* text, Py_ssize_t size) except -1:
        """Append the function of one name."""
        raise NotImplementedError


cdef class LowerBytes(Function):
    """The function that lowers only the letters A to Z."""

    cdef int apply(self, Names out, const char* text, Py_ssize_t size) except -1:
        cdef Py_ssize_t i, at = out.used
        append(out, NULL, 0, text, size)
        cdef char* copy = <char*>(out.words + at + 1)
        for i in range(size):
            copy[i] += 32 * (c"A" <= copy[i] <= c"Z")
        return 0


@cython.final
cdef class Lower(LowerBytes):
    cdef int apply(self, Names out, const char* text, Py_ssize_t size) except -1:
        if is_ascii(text, size):
            return LowerBytes.apply(self, out, text, size)
        return append_text(out, decoded(text, size).lower())


@cython.final
cdef class Prefix(Function):
    cdef Py_ssize_t n

    def __init__(self, Py_ssize_t n):
        self.n = n

    cdef int apply(self, Names out, const char* text, Py_ssize_t size) except -1:
        if is_ascii(text, size):
            return append(out, NULL, 0, text, min(size, self.n))
        return append_text(out, prefix(decoded(text, size), self.n))


@cython.final
cdef class Suffix(Function):
    cdef Py_ssize_t n

    def __init__(self, Py_ssize_t n):
        self.n = n

    cdef int apply(self, Names out, const char* text, Py_ssize_t size) except -1:
        if is_ascii(text, size):
            return append(out, NULL, 0, text + size - min(size, self.n), min(size, self.n))
        return append_text(out, suffix(decoded(text, size), self.n))


cdef bytes ASCII_KINDS = "".join([kind_of(chr(code)) for code in range(128)]).encode()


@cython.final
cdef class Shape(Function):
    cdef int apply(self, Names out, const char* text, Py_ssize_t size) except -1:
        if not is_ascii(text, size):
            return append_text(out, shape(decoded(text, size)))
        cdef const char* kinds = ASCII_KINDS
        cdef Py_ssize_t i, n = min(size, 1), at = out.used
        append(out, NULL, 0, text, size)  # which makes room for any shape of it
        cdef char* own = <char*>(out.words + at + 1)
        own[0] = kinds[<size_t>text[0]]
        for i in range(1, size):
            own[n] = kinds[<size_t>text[i]]
            n += own[n] != own[n - 1]
        memset(own + n, 0, size - n)
        (<Name*>(out.words + at)).size = <uint32_t>n
        out.used = at + words_for(n)
        return 0


@cython.final
cdef class Call(Function):
    """A function in Python, from str to str."""

    cdef object function

    def __init__(self, function):
        self.function = function

    cdef int apply(self, Names out, const char* text, Py_ssize_t size) except -1:
        return append_text(out, self.function(decoded(text, size)))
