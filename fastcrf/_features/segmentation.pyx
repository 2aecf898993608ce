"""Cut text into words or characters. Each gives the tokens, their starts and their stops.

Unicode's word rules would keep "Oslo's" and "3,4" whole, and a span could then not end inside
them. Here every sign is a token, and so is each character of a script that has no spaces.
"""

from libc.stdint cimport uint8_t

from unicodedata import category, name

cdef enum:
    UNSEEN, SPACE, LETTER, LONE, MARK, HALF_FLAG

cdef enum:
    JOINER = 0x200D

cdef enum:  # the places inside a word at which it may be cut, as bits
    DIGIT_LETTER = 1
    LETTER_DIGIT = 2
    LOWER_UPPER = 4

INNER_CUTS = {
    "digit-letter": DIGIT_LETTER, "letter-digit": LETTER_DIGIT, "lower-upper": LOWER_UPPER,
}

cdef uint8_t kinds[0x110000]  # by code point, filled in as they are met

_UNSPACED = (
    "CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "THAI", "LAO", "KHMER",
    "MYANMAR", "YI ",
)


cdef uint8_t classify(Py_UCS4 c):
    cdef str kind = category(c)
    if c == 0xAD or c == 0x200C or c == JOINER or c == 0x2060 or 0xE0020 <= c <= 0xE007F:
        return MARK  # a soft hyphen, the joiners, and the tags of regional flags
    if c.isspace() or kind in ("Cc", "Cf"):
        return SPACE
    if kind[0] == "M" or 0x1F3FB <= c <= 0x1F3FF or 0x1160 <= c <= 0x11FF or 0xFF9E <= c <= 0xFF9F:
        return MARK  # with skin tones, the later letters of a Hangul syllable, and voicing marks
    if 0x1F1E6 <= c <= 0x1F1FF:
        return HALF_FLAG
    if not c.isalnum() or (kind[0] == "L" and name(c, "").startswith(_UNSPACED)):
        return LONE
    return LETTER


cdef inline uint8_t kind_of(Py_UCS4 c):
    if kinds[<size_t>c] == UNSEEN:
        kinds[<size_t>c] = classify(c)
    return kinds[<size_t>c]


cdef Py_ssize_t character_end(str text, Py_ssize_t i) except -1:
    """Find the end of the character at i, including the marks that a reader sees as part of it."""
    cdef Py_ssize_t n = len(text)
    cdef uint8_t first = kind_of(text[i])
    i += 1
    if first == HALF_FLAG and i < n and kind_of(text[i]) == HALF_FLAG:
        i += 1
    while i < n and (kind_of(text[i]) == MARK or first == LONE and joins_emoji(text, i)):
        i += 1
    return i


cdef inline bint joins_emoji(str text, Py_ssize_t i):
    cdef Py_UCS4 c = text[i]
    return text[i - 1] == JOINER and (0x2190 <= c <= 0x2BFF or 0x1F000 <= c <= 0x1FAFF)


cdef inline int cut_between(Py_UCS4 before, Py_UCS4 after):
    """Return the bit of the inner cut between two letters or digits, or 0 if there is none."""
    if before.isalpha() != after.isalpha():
        return LETTER_DIGIT if before.isalpha() else DIGIT_LETTER
    return LOWER_UPPER if before.islower() and after.isupper() else 0


cdef tuple split(str text, bint joins_letters, int inner_cuts):
    cdef list tokens = [], starts = [], stops = []
    cdef Py_ssize_t start, previous, i = 0, n = len(text)
    cdef uint8_t kind
    while i < n:
        start, kind = i, kind_of(text[i])
        if kind == SPACE:
            i += 1
            continue
        previous, i = i, character_end(text, i)
        while joins_letters and kind == LETTER and i < n and kind_of(text[i]) == LETTER:
            if inner_cuts and inner_cuts & cut_between(text[previous], text[i]):
                break
            previous, i = i, character_end(text, i)
        tokens.append(text[start:i])
        starts.append(start)
        stops.append(i)
    return tokens, starts, stops


def split_words(str text not None, int inner_cuts=0) -> tuple[list[str], list[int], list[int]]:
    """Cut a text into words, and those further at a sum of the values of `INNER_CUTS`."""
    return split(text, True, inner_cuts)


def split_characters(str text not None) -> tuple[list[str], list[int], list[int]]:
    return split(text, False, 0)
