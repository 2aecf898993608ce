"""`Template`: rules that make attributes from tokens, in CRF++'s language with more macros."""

import importlib.resources
import re
from collections.abc import Iterable, Mapping
from typing import Any

from numpy.typing import ArrayLike

from fastcrf._core.arrays import copy_if_iterator
from fastcrf._features.names import Vocabulary
from fastcrf._features.templates import wapiti
from fastcrf._features.templates.compiled import CompiledTemplate
from fastcrf._features.templates.expansion import Expander
from fastcrf._features.templates.resources import Resources
from fastcrf._features.templates.vectors import Vectors

BUILT_IN = ("words", "characters", "documents")


class Template:
    """Rules that turn tokens into attributes, in compiled code.

    Each line makes one attribute at each position: the whole line, with its macros filled in. One
    that starts with ``U`` weighs the label there, and one with ``B`` the pair (previous, label).
    A bare ``B`` is the plain transition table. Lines that start with ``#`` are comments. After a
    line ``@characters``, a str is a sequence of its characters. After ``@documents``, `SpanTagger`
    and the command line describe each word's place in its document in further columns.

    Parameters
    ----------
    text : str
        The lines, or the name of a built-in template: "words", "characters" or "documents".
        ``%x[row,col]`` is column `col` of the token `row` places away. ``%lower[row,col]``,
        ``%shape[row,col]``, ``%prefix[row,col,n]`` and ``%suffix[row,col,n]`` are functions of it,
        and may be chained, as in ``%lower.suffix[0,0,3]``. ``%test[row,col,"re"]`` tells whether
        a regular expression is found in it, and ``%match[row,col,"re"]`` gives the first match.
    lexicons : dict of lists of str, optional
        Word lists by name, for ``%lexicon[row,col,name]``. That gives B, I or O, by the longest
        entry that covers the token. An entry may have several words. ``%listed[row,col,name]``
        tells whether the token itself is an entry.
    vectors : Vectors or dict of arrays, optional
        Word vectors, for a U line whose only macro is ``%vector[row,col]``. A word that a dict
        lacks gets zeros.
    dialect : {"fastcrf", "wapiti"}
        With "wapiti", the text is a file of Wapiti's patterns.

    Attributes
    ----------
    text : str
        The lines.
    dialect : str

    Examples
    --------
    >>> Template("U0:%lower[0,0]\\nU1:%shape[-1,0]\\nB").expand(["McCoy", "Left"])
    [['U0:mccoy', 'U1:_B-1'], ['U0:left', 'U1:XxXx']]
    """

    def __init__(
        self,
        text: str,
        *,
        lexicons: Mapping[str, Iterable[str]] | None = None,
        vectors: Vectors | Mapping[str, ArrayLike] | None = None,
        dialect: str = "fastcrf",
    ) -> None:
        if not isinstance(text, str):
            raise ValueError(f"a template is made from its text, a str, not {text!r:.60}")
        if text in BUILT_IN:
            text = _built_in(text)
        if re.fullmatch(r"[^%\n]*[./\\][^%\n]*", text):
            raise ValueError(f"{text!r:.60} looks like a path; pass the text of the file")
        self._compiled = CompiledTemplate(text, dialect, Resources.of(lexicons, vectors))

    @property
    def text(self) -> str:
        return self._compiled.text

    @property
    def dialect(self) -> str:
        return self._compiled.dialect

    def expand(self, tokens: Iterable[Any]) -> list[list[str]]:
        """Show the attributes that one sequence gets. Models do not need this.

        Parameters
        ----------
        tokens : iterable
            Strings, or tuples of them.

        Returns
        -------
        list of lists of str
            For each token, its attribute for each line but the bare ``B`` and those of vectors.
        """
        compiled, vocabulary = self._compiled, Vocabulary()
        read = compiled.new_tokens()
        offsets = read.read_all([list(copy_if_iterator(tokens))], 0)
        numbers = Expander(compiled, vocabulary, learns=True).encode(read, offsets).attributes
        names = vocabulary.names.to_strings()
        rows = [[names[i] for i in row] for row in numbers.reshape(offsets[1], compiled.n_lines)]
        if self.dialect == "wapiti":
            return [[name for name in row if not name.startswith(wapiti.TWIN)] for row in rows]
        return rows

    def __eq__(self, other: object) -> bool:
        saved = self._compiled.to_saved(None)
        return isinstance(other, Template) and other._compiled.to_saved(None) == saved

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        resources = self._compiled.resources
        names = {_built_in(name): name for name in BUILT_IN}
        shown = [repr(names.get(self.text, self.text))]
        if resources.lexicons:
            shown.append(f"lexicons=<{', '.join(resources.lexicons)}>")
        if resources.dimensions:
            shown.append("vectors=<{} by {}>".format(*resources.vectors.shape))
        if self.dialect != "fastcrf":
            shown.append(f"dialect={self.dialect!r}")
        return f"Template({', '.join(shown)})"

    def __deepcopy__(self, memo: Any) -> "Template":
        return self  # it never changes, and scikit-learn's clone would copy the vectors


def _built_in(name: str) -> str:
    return (importlib.resources.files(__package__) / f"{name}.template").read_text("utf-8")


def template_of(compiled: CompiledTemplate) -> Template:
    template = object.__new__(Template)
    template._compiled = compiled
    return template


def compile_template(option: object) -> CompiledTemplate | None:
    """Check the option `template=`, and return the compiled template that it names."""
    if isinstance(option, str) and option in BUILT_IN:
        option = Template(option)
    if option is not None and not isinstance(option, Template):
        raise ValueError(
            'template must be "words", "characters", "documents" or a Template(text), '
            f"not {option!r:.60}"
        )
    return None if option is None else option._compiled
