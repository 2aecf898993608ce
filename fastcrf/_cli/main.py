"""The arguments of each command, and how a mistake is reported."""

import argparse
import errno
import glob
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from fastcrf._cli import demo, describe, evaluate, tag, train
from fastcrf._cli.output import printable
from fastcrf._core.progress import say
from fastcrf._features.templates.compiled import DIALECTS
from fastcrf._features.tokenizers import TOKENIZERS
from fastcrf._formats.corpora import FORMATS
from fastcrf._formats.options import UNITS
from fastcrf._labels.alignment import OVERLAP_RULES
from fastcrf._labels.schemes import SCHEMES
from fastcrf._linear.solvers.table import SOLVERS
from fastcrf._version import __version__


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see {self.prog} --help\n")


def threshold(text: str) -> float | str:
    return text if text == "best" else float(text)


def separator(text: str) -> str:
    return text.replace(r"\t", "\t")


def _parser() -> _Parser:
    parser = _Parser(prog="fastcrf", description="Train, run and score sequence taggers.")
    parser.add_argument("--version", action="version", version=f"fastcrf {__version__}")
    commands = parser.add_subparsers(required=True, metavar="command")

    def command(name: str, run: Any, text: str, reads: bool = True) -> Any:
        own = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        own.set_defaults(run=run, nbest=None)
        if name not in ("train", "demo"):
            own.add_argument("model", help="from train or save, or another tool's")
        if reads:
            how = own.add_argument_group("reading files").add_argument
            how("--format", choices=(*FORMATS, "text"), help="by default, the file tells")
            how("--encoding", default="utf-8", help="default: utf-8")
            how("--separator", type=separator, help="one character; by default, the file tells")
            how("--skip", type=int, default=0, metavar="N", help="first lines to pass over")
            comments_help = "how comment lines begin, once for each way; '' if there are none"
            how("--comments", action="append", metavar="PREFIX", help=comments_help)
            how("--no-quotes", dest="quotes", action="store_false", help="a quote is always data")
            how("--no-header", dest="header", action="store_false", help="every row is a token")
            how("--offsets", choices=UNITS, help="what spans count; by default, the words tell")
            how("--record", metavar="NAME", help="the XML elements that are the texts")
            refining_help = "an XML attribute that refines labels, or the key of a span's label"
            how("--label-attribute", action="append", metavar="NAME", help=refining_help)
            how("--offset-keys", nargs=2, metavar="KEY", help="of a span's start and stop, in JSON")
            how("--columns", metavar="A,B", help="what the model sees, or a JSON key of the text")
            label_help = "from 0, a column's name, misc:KEY or a JSON key; default: last, or upos"
            how("--label-column", metavar="COLUMN", help=label_help)
            how("--sentence-column", metavar="COLUMN", help="a sentence begins where it changes")
            how("--unknown", metavar="LABEL", help="a label that means not known; in CoNLL-U, _")
            own.add_argument("--constraints", choices=SCHEMES, help="allow only well-formed spans")
            own.add_argument("--jobs", type=int, metavar="N", help="threads; default: all")
        if name in ("train", "eval"):
            own.add_argument("--overlaps", choices=OVERLAP_RULES, help="which of two spans counts")
        if name in ("tag", "eval"):
            least_help = "the spans that are at least this probable, or best; default: the model's"
            own.add_argument("--threshold", type=threshold, metavar="P", help=least_help)
        return own.add_argument

    add = command("train", train.run, "learn a tagger from labelled files")
    add("files", nargs="+", metavar="file", help="a path, or - for standard input")
    add("-o", "--output", required=True, metavar="MODEL", help="where to save it")
    add("--model", choices=train.MODELS, default="crf", help="default: crf")
    add("--template", metavar="NAME|FILE", help="documents (with --c1 or --c2: words), characters")
    add("--dialect", choices=tuple(DIALECTS), help="of that file; by default, the first that fits")
    add("--lexicon", action="append", metavar="NAME=FILE", help="a word list that it reads")
    add("--vectors", metavar="NAME|PATH", help="a pretrained model, or a text file of word vectors")
    add("--tokenizer", choices=tuple(TOKENIZERS), help="for texts with spans; default: words")
    add("--checkpoint", metavar="FILE", help="save progress there, and go on from it if it exists")
    add("--validation", metavar="FILE", help="held-out data, to tune or stop early, and to score")
    add("--c1", type=float, help="the L1 penalty; default: tuned, or with --c2, 0")
    add("--c2", type=float, help="the L2 penalty; default: tuned, or with --c1, 1")
    add("--algorithm", choices=tuple(SOLVERS))
    add("--min-count", type=int, metavar="N", help="drop rarer attributes")
    add("--all-states", action="store_const", const=True, help="weigh unseen pairs too")
    add("--max-iter", type=int, metavar="N")
    add("--tol", type=float)
    add("-q", "--quiet", action="store_true", help="show no progress")

    add = command("tag", tag.run, "copy files, adding a label to each token or spans to each text")
    add("files", nargs="*", metavar="file", help="default: standard input")
    add("-o", "--output", metavar="FILE", help="default: standard output")
    add("--marginals", action="store_true", help="add probabilities")
    add("--nbest", type=int, metavar="N", help="give the N best labellings")
    add("--jsonl", action="store_true", help="write a JSON object for each sentence")
    add("--replace", action="store_true", help="write into the label column, not after the last")

    add = command("eval", evaluate.run, "score a model on labelled files")
    add("files", nargs="+", metavar="file", help="a path, or - for standard input")
    add("--strict", action="store_true", help="count only well-formed spans")
    schemes = "auto", *SCHEMES, "runs"
    add("--scheme", choices=schemes, default="auto", help="how labels spell spans")
    add("--suffix", action="store_true", help="tags are written PER-B")
    add("--outside", default="O", metavar="LABEL", help="the label of no span; default: O")
    add("--errors", action="store_true", help="list the mistakes, the most confident first")
    add("--json", action="store_true", help="write the scores and confusion matrix as JSON")

    add = command("inspect", describe.run, "show what a model has learned", reads=False)
    add("--label", help="show only this label")
    add("--top", type=int, default=5, metavar="N", help="entries for each label; default: 5")
    add("--encoding", default="utf-8", help="that of a CRF++ or Wapiti model; default: utf-8")

    command("demo", lambda _: demo.run(), "learn to put the spaces back into text", reads=False)
    return parser


def _say(message: object, *_: Any) -> None:
    say("fastcrf: " + printable(" ".join(str(message).splitlines())))


def _flush_or_drop(stream: Any) -> None:
    """Drop what cannot be written, or Python would fail on it again at exit."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    except (AttributeError, ValueError):  # it is closed
        pass


def _expanded(paths: list[str]) -> list[str]:
    """Expand * and ?, which a shell on Windows leaves to the program, and no name there holds."""
    matches = (sorted(glob.glob(path.replace("[", "[[]"))) or [path] for path in paths)
    return [path for some in matches for path in some]


def _is_closed_pipe(error: Exception) -> bool:
    """Tell whether the reader of the output has had enough. Windows calls that invalid."""
    is_invalid = isinstance(error, OSError) and error.errno == errno.EINVAL and not error.filename
    return isinstance(error, BrokenPipeError) or (is_invalid and os.name == "nt")


def _run(options: argparse.Namespace) -> None:
    if sys.stdout is None and not getattr(options, "output", None):
        raise ValueError("standard output is closed")
    if isinstance(sys.stdout, io.TextIOWrapper):  # the same bytes on every platform
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    with warnings.catch_warnings():
        warnings.showwarning = _say  # type: ignore[assignment]
        options.run(options)
    if sys.stdout is not None:
        sys.stdout.flush()


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    options, rest = parser.parse_known_args(arguments)
    has_flags = any(word.startswith("-") and word != "-" for word in rest)
    if has_flags or (rest and not hasattr(options, "files")):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:  # files that came after a flag
        options.files += rest
    if os.name == "nt" and hasattr(options, "files"):
        options.files = _expanded(options.files)
    try:
        _run(options)
    except KeyboardInterrupt:
        sys.exit(130)
    except (ImportError, MemoryError, OSError, ValueError) as error:
        if _is_closed_pipe(error):
            sys.exit(141)
        named = isinstance(error, OSError) and error.filename
        _say(f"{error.filename}: {error.strerror}" if named else str(error) or "out of memory")  # type: ignore[union-attr]
        sys.exit(1)
    finally:
        _flush_or_drop(sys.stdout)
        _flush_or_drop(sys.stderr)
