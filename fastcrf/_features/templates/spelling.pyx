"""The string functions of a template's macros, for any script."""

from unicodedata import category, name


cdef inline bint is_mark(Py_UCS4 c):
    return c >= 0x300 and (c == 0x200D or 0x1F3FB <= c <= 0x1F3FF or category(c)[0] == "M")


cdef inline bint is_joined(str text, Py_ssize_t i):
    """Whether code point i is part of the character before it: an accent, a vowel sign, a tone."""
    return i > 0 and is_mark(text[i])


def lower(str text, Py_ssize_t n):
    return text.lower()


def prefix(str text, Py_ssize_t n):
    cdef Py_ssize_t i
    for i in range(len(text)):
        n -= not is_joined(text, i)
        if n < 0:
            return text[:i]
    return text


def suffix(str text, Py_ssize_t n):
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


def shape(str text, Py_ssize_t n):
    """The kind of each character, with runs cut to one."""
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
