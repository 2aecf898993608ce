"""Describe each word's place in its document, in the columns that `@documents` templates read.

0. The word. A document without capitals is put in capitals, so that the two ways of having no case
   look alike, and unlike the small letters of other texts.
1. The gap before it: "" for a space or the start of a sequence, "none", "wide" or "line".
2. "caseless" in a line without small letters; otherwise how it is cased elsewhere.
3. to 6. For a word that may be a name, from its first other mention: the words before and after,
   and the first and last of the run of such words around it. They are those with a capital or, in a
   caseless line, those that are not common.

Every column but the first is empty for most words, and such a word stays a plain string.
"""

cdef enum:
    SMALL = 1
    CAPITAL = 2  # within a sentence, where it says something

cdef tuple CASINGS = ("", "small", "capital", "both")
cdef tuple NO_MENTION = ()


cdef inline bint is_line_break(Py_UCS4 c):
    return c in "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"  # those of str.splitlines


def gaps_of(str text not None, list starts, list stops) -> tuple[list[str], list[int]]:
    """Name the gap before each token of a text, and list the tokens that begin a line."""
    cdef Py_ssize_t i, j, start, done = 0
    cdef list gaps = [], firsts = []
    for j in range(len(starts)):
        start = starts[j]
        gap = "line" if j == 0 else "none" if start == done else "wide" if start > done + 1 else ""
        for i in range(done, start):
            if is_line_break(text[i]):
                gap = "line"
            elif text[i] == "\t" and gap == "":
                gap = "wide"
        gaps.append(gap)
        if gap == "line":
            firsts.append(j)
        done = stops[j]
    return gaps, firsts


cdef list contexts_of(list lowered, list gaps, list may_be_name):
    """For each word that may be a name, find its neighbours and the ends of its run."""
    cdef Py_ssize_t j, stop, first = 0, n = len(lowered)
    cdef list contexts = [None] * n
    while first < n:
        stop = first + 1
        if may_be_name[first]:
            while stop < n and may_be_name[stop] and gaps[stop] != "line":
                stop += 1
            for j in range(first, stop):
                before = "_B" if j == 0 or gaps[j] == "line" else lowered[j - 1]
                after = "_B" if j + 1 == n or gaps[j + 1] == "line" else lowered[j + 1]
                contexts[j] = before, after, lowered[first], lowered[stop - 1]
        first = stop
    return contexts


def described(list words not None, list gaps not None, frozenset common not None,
              bint is_one_sequence) -> list[Any]:
    """Give the words of one document their columns. Unless it is one sequence, each line is."""
    cdef Py_ssize_t j, first = 0, n = len(words)
    cdef list lowered = [word.lower() for word in words], is_cased = [], tokens = []
    if lowered == words:
        words = [word.upper() for word in words]
    for j in range(1, n + 1):
        if j == n or gaps[j] == "line":
            is_cased += [not "".join(words[first:j]).isupper()] * (j - first)
            first = j
    cdef list may_be_name = [
        words[j] != lowered[j] and (is_cased[j] or lowered[j] not in common) for j in range(n)
    ]
    cdef list contexts = contexts_of(lowered, gaps, may_be_name)

    # A word's first two mentions are enough to find another for any one of them.
    cdef dict capital = {}, mentions = {}
    for j in range(n):
        if may_be_name[j]:
            note(mentions, lowered[j], j)
            if is_cased[j] and j and gaps[j] != "line" and words[j - 1] not in (".", "!", "?"):
                note(capital, lowered[j], j)
    cdef set small = {words[j] for j in range(n) if not may_be_name[j] and words[j] in mentions}
    for j in range(n):
        casing, mention = "", NO_MENTION
        if may_be_name[j]:
            casing = CASINGS[SMALL * (lowered[j] in small)
                             + CAPITAL * (other(capital, lowered[j], j) >= 0)]
            if (first := other(mentions, lowered[j], j)) >= 0:
                mention = contexts[first]
        elif lowered[j] in capital:
            casing = CASINGS[CAPITAL]
        if not is_cased[j]:
            casing = "caseless, repeated" if mention else "caseless"
        gap = gaps[j] if gaps[j] != "line" or (j and is_one_sequence) else ""
        if casing or mention or gap:
            tokens.append((words[j], gap, casing) + mention)
        else:
            tokens.append(words[j])
    return tokens


cdef inline note(dict places, word, Py_ssize_t j):
    cdef list own = places.setdefault(word, [])
    if len(own) < 2:
        own.append(j)


cdef inline Py_ssize_t other(dict places, word, Py_ssize_t j) except -2:
    """Find the first place of a word that is not j, or return -1."""
    for place in places.get(word, ()):
        if place != j:
            return place
    return -1
