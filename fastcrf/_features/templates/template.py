"""`Template`: rules that make attributes from tokens, in CRF++'s language with more macros."""

import importlib.resources
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastcrf._core.arrays import held
from fastcrf._features.names import Vocabulary
from fastcrf._features.templates.compiled import CompiledTemplate
from fastcrf._features.templates.tokens import Tokens

BUILT_IN = ("words", "characters")


class Template:
    """Rules that turn tokens into attributes, in compiled code.

    Each line makes one attribute at each position: the whole line, with its macros filled in. One
    that starts with ``U`` weighs the label there, and one with ``B`` the pair (previous, label).
    A bare ``B`` is the plain transition table. Lines that start with ``#`` are comments. After a
    line ``@characters``, a str is a sequence of its characters.

    Parameters
    ----------
    text : str
        The lines, or the name of a built-in template: "words" or "characters".
        ``%x[row,col]`` is column `col` of the token `row` places away. ``%lower[row,col]``,
        ``%shape[row,col]``, ``%prefix[row,col,n]`` and ``%suffix[row,col,n]`` are functions of it,
        and may be chained, as in ``%lower.suffix[0,0,3]``.

    Attributes
    ----------
    text : str
        The lines.

    Examples
    --------
    >>> Template("U0:%lower[0,0]\\nU1:%shape[-1,0]\\nB").expand(["McCoy", "Left"])
    [['U0:mccoy', 'U1:_B-1'], ['U0:left', 'U1:XxXx']]
    """

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise ValueError(f"a template is made from its text, a str, not {text!r:.60}")
        if text in BUILT_IN:
            text = (importlib.resources.files(__package__) / f"{text}.template").read_text("utf-8")
        if re.fullmatch(r"[^%\n]*[./\\][^%\n]*", text):
            raise ValueError(f"{text!r:.60} looks like a path; pass the text of the file")
        self._compiled = CompiledTemplate(text)

    @property
    def text(self) -> str:
        return self._compiled.text

    def expand(self, tokens: Iterable[Any]) -> list[list[str]]:
        """Show the attributes that one sequence gets. Models do not need this.

        Parameters
        ----------
        tokens : iterable
            Strings, or tuples of them.

        Returns
        -------
        list of lists of str
            For each token, its attribute for each line but the bare ``B``.
        """
        compiled, vocabulary = self._compiled, Vocabulary()
        read = Tokens(compiled.columns)
        n = read.read(list(held(tokens)), 0)
        numbers = compiled.run(read, np.array([0, n]), vocabulary, adds=True)
        names = vocabulary.names.to_strings()
        return [[names[i] for i in row] for row in numbers.reshape(n, compiled.n_lines).tolist()]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Template) and other.text == self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return f"Template({self.text!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Template, (self.text,)


def compile_template(option: object) -> CompiledTemplate | None:
    """What the option `template=` stands for."""
    if isinstance(option, str) and option in BUILT_IN:
        option = Template(option)
    if option is not None and not isinstance(option, Template):
        raise ValueError(
            f'template must be "words", "characters" or a Template(text), not {option!r:.60}'
        )
    return None if option is None else option._compiled
