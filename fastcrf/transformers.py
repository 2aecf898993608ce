"""`CRFTagger`: a Transformers encoder under the CRF layer, from texts to spans of characters."""

import bisect
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import torch
import transformers
from torch import Tensor
from torch.nn.functional import pad
from torch.utils.data import Dataset, default_collate

from fastcrf._core.arrays import is_ordered, unwrapped
from fastcrf._core.limits import one_of, whole_number
from fastcrf._features.segmentation import INNER_CUTS
from fastcrf._features.tokenizers import TOKENIZERS, tokenizer_for
from fastcrf._labels.alignment import Aligner, BadText, checked_spans
from fastcrf._labels.spans import Span
from fastcrf._torch.backend import MASKED
from fastcrf.torch import CRF

__all__ = ["CRFTagger"]

_RATE = 100  # at an encoder's learning rate, about 5e-5, the transitions would hardly move
_HUB_OPTIONS = {"cache_dir", "force_download", "local_files_only", "revision", "subfolder", "token"}


class _Config(transformers.PreTrainedConfig):
    model_type = "fastcrf"  # its own, so that `pipeline` cannot open a tagger and skip the CRF


class _ScaledCRF(CRF):
    """A layer whose scores are _RATE times its parameters, and so learn at _RATE times the rate."""

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            torch.nn.init.zeros_(parameter)

    def _table(self) -> Tensor:
        table = super()._table()
        return table + (_RATE - 1) * table.detach()  # a scaled gradient would dominate clipping


class _Text(NamedTuple):
    """A text's sub-word pieces, and its units, which are the runs of pieces that get one tag."""

    pieces: list[int]
    firsts: list[int]  # each unit's first piece, which gives its scores
    starts: list[int]
    stops: list[int]


@dataclass
class _Windows(Dataset):
    """Rows of pieces and tags, padded on demand to one width so that any collator stacks them."""

    rows: list[Tensor]
    width: int
    pad_id: int

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, i: int) -> dict[str, Tensor]:
        pieces, tags = self.rows[i]
        room = 0, self.width - len(pieces)
        return {
            "input_ids": pad(pieces, room, value=self.pad_id),
            "attention_mask": pad(torch.ones_like(pieces), room),
            "labels": pad(tags, room, value=MASKED),
        }


class CRFTagger(transformers.PreTrainedModel):
    """Finds labelled spans in raw text, with any encoder. Make one with `from_pretrained`."""

    config_class = _Config
    supports_gradient_checkpointing = True
    _keep_in_fp32_modules_strict: ClassVar = ["classifier", "crf"]

    def __init__(self, config: _Config, tokenizer: Any, encoder: Any = None) -> None:
        super().__init__(config)
        own = transformers.AutoConfig.for_model(**config.encoder_config)
        self.encoder = encoder or _encoder_class(own).from_config(own, dtype=config.dtype)
        self.tokenizer = tokenizer
        self.tags = ["O", *(f"{role}-{label}" for label in config.labels for role in "BI")]
        # This is BIO, except that any tag may come first, as a window may begin inside a span.
        pairs = [(a, b) for a in self.tags for b in self.tags if b[0] != "I" or a[1:] == b[1:]]
        self.dropout = torch.nn.Dropout(0.1)
        self.classifier = torch.nn.Linear(own.hidden_size, len(self.tags))
        self.crf = _ScaledCRF(len(self.tags), True, constraints=pairs, labels=self.tags)
        self.post_init()

    @classmethod
    def from_pretrained(
        cls,
        name: Any,
        *,
        labels: Iterable[str | int] | None = None,
        window: int | None = None,
        units: str | None = None,
        **options: Any,
    ) -> Self:
        """Open a saved tagger, or put an untrained one on an encoder.

        Parameters
        ----------
        name : str or path-like
            A folder or a name on the hub, with a tokenizer.
        labels : list of str or int
            For a new tagger, the labels of spans, such as "PER".
        window : int, optional
            How many pieces the encoder reads at once; by default, all that it can, up to 512.
        units : {"words", "whitespace", "characters"}, optional
            What a span may not cut, as for `SpanTagger`'s tokenizer; by default, "words".
        **options
            As for `transformers.AutoModel.from_pretrained`.
        """
        hub = {key: options[key] for key in _HUB_OPTIONS & options.keys()}
        saved = _Config.get_config_dict(name, **hub)[0]
        if saved.get("model_type") == _Config.model_type:
            if (labels, window, units) != (None, None, None):
                raise ValueError(f"{name} is a tagger, with its own labels, window and units")
            own = transformers.AutoConfig.for_model(**saved["encoder_config"])
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, config=own, **hub)
            return super().from_pretrained(name, tokenizer, **options)
        labels = _listed(labels, "labels", str | int)
        if not labels or "" in labels or len(set(map(str, labels))) < len(labels):
            raise ValueError(f"labels must be distinct and not empty, not {labels!r:.60}")
        units = one_of("words" if units is None else units, "units", tuple(TOKENIZERS))
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **hub)
        kind = _encoder_class(transformers.AutoConfig.from_pretrained(name, **hub))
        encoder = kind.from_pretrained(name, **{"dtype": torch.float32} | options)
        most = tokenizer.model_max_length
        if 0 < (positions := getattr(encoder.config, "max_position_embeddings", 0)) < most:
            most = positions - 2  # RoBERTa and its kin reserve two
        least = tokenizer.num_special_tokens_to_add() + 1
        window = min(most, 512) if window is None else whole_number(window, "window", least)
        if window > most:
            raise ValueError(f"window must be at most {most} for this encoder, not {window}")
        config = _Config(labels=labels, window=window, units=units)
        config.encoder_config = encoder.config.to_dict()
        return cls(config, tokenizer, encoder).eval()

    def save_pretrained(self, folder: Any, is_main_process: bool = True, **options: Any) -> None:
        """Save the weights, the labels and the tokenizer. `Trainer` does so at each checkpoint."""
        self.config.encoder_config = self.encoder.config.to_dict()
        super().save_pretrained(folder, is_main_process, **options)
        if is_main_process:
            self.tokenizer.save_pretrained(folder)

    def encode(self, texts: Iterable[str], spans: Iterable[Iterable[Any]]) -> Any:
        """Make a data set for `Trainer`, from texts and spans as `SpanTagger.fit` takes them."""
        texts, spans = _listed(texts, "texts", str), _listed(spans, "spans", object)
        if len(texts) != len(spans):
            raise ValueError(f"there are {len(texts)} texts, but {len(spans)} lists of spans")
        aligner, cuts, tags = Aligner("BIO"), list(map(self._cut, texts)), []
        for number, (text, given, cut) in enumerate(zip(texts, spans, cuts, strict=True)):
            own = checked_spans(number, text, given)
            if unknown := [span[2] for span in own if span[2] not in self.config.labels]:
                raise BadText(number, text, f"{unknown[0]!r} is not among the tagger's labels")
            names = aligner.tags(number, text, own, cut.starts, cut.stops)
            tags.append(list(map(self.tags.index, names)))
        aligner.require_learnable()
        return self._windows(cuts, tags)

    def forward(self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor) -> dict[str, Any]:
        """Compute the mean loss of a batch from `encode` and, unless training, its best tags."""
        scores = self._scores(input_ids, attention_mask)
        tags = labels[:, : scores.shape[1]]
        result = {"loss": -self.crf(scores, tags, reduction="token_mean")}
        if not self.training:
            best = self.crf.decode_padded(scores, tags != MASKED)
            result["tags"] = pad(best, (0, labels.shape[1] - best.shape[1]), value=MASKED)
        return result

    @torch.no_grad()
    def predict(self, texts: Iterable[str], *, batch_size: int = 16) -> list[list[Span]]:
        """Find the spans of texts of any length. The encoder reads `batch_size` windows at once."""
        cuts = list(map(self._cut, _listed(texts, "texts", str)))
        windows = self._windows(cuts, [[0] * len(cut.firsts) for cut in cuts])
        order = sorted(range(len(windows)), key=lambda i: windows.rows[i].shape[1])  # less padding
        scores, was_training = {}, self.training
        try:
            self.eval()
            for first in range(0, len(order), whole_number(batch_size, "batch_size", 1)):
                chosen = order[first : first + batch_size]
                ids, mask, tags = default_collate([windows[i] for i in chosen]).values()
                batch = self._scores(ids.to(self.device), mask.to(self.device)).cpu()
                for i, row, marks in zip(chosen, batch, tags, strict=True):
                    scores[i] = row[marks[: len(row)] != MASKED]
        finally:
            self.train(was_training)
        # The CRF reads each text whole, so a span may cross from one window into the next.
        joined = torch.cat([torch.empty(0, len(self.tags)), *(scores[i] for i in sorted(scores))])
        labels, found = {str(label): label for label in self.config.labels}, []
        for cut, rows in zip(cuts, joined.split([len(cut.firsts) for cut in cuts]), strict=True):
            (own,) = self.crf.spans(rows[None], self.tags, scheme="BIO")
            found.append(
                [Span(cut.starts[a], cut.stops[b - 1], labels[x], p) for a, b, x, p in own]
            )
        return found

    def _scores(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        width = int(attention_mask.sum(1).max())  # the encoder is spared the shared padding
        states = self.encoder(input_ids[:, :width], attention_mask=attention_mask[:, :width])[0]
        return self.classifier(self.dropout(states.to(self.classifier.weight.dtype)))

    def _cut(self, text: str) -> _Text:
        """Cut a text into pieces, and join those that reach into one word."""
        text = text.encode("utf-8", "replace").decode()  # half an emoji becomes one "?"
        inner_cuts = INNER_CUTS if self.config.units == "words" else ()
        _, starts, stops = tokenizer_for(self.config.units, inner_cuts)(text)
        as_text = {"add_special_tokens": False, "split_special_tokens": True}  # even "[SEP]"
        encoded = self.tokenizer(text, **as_text, return_offsets_mapping=True, verbose=False)
        cut, done = _Text(encoded.input_ids, [], [], []), 0
        for piece, (start, stop) in enumerate(encoded.offset_mapping):
            first, end = bisect.bisect_right(stops, start), bisect.bisect_left(starts, stop)
            if end > max(first, done):
                if first >= done:
                    cut.firsts.append(piece)
                    cut.starts.append(starts[first])
                else:
                    cut.stops.pop()
                cut.stops.append(stops[end - 1])
                done = end
        return cut

    def _windows(self, cuts: list[_Text], tags: list[list[int]]) -> _Windows:
        """Cover texts with windows that overlap. Each tags the units nearest to its middle."""
        probe = self.tokenizer("a")
        inner = [i for i, sequence in enumerate(probe.sequence_ids()) if sequence is not None]
        specials = torch.tensor([probe.input_ids, [MASKED] * len(probe.input_ids)])
        opening, closing = specials[:, : inner[0]], specials[:, inner[-1] + 1 :]
        room, rows = self.config.window - specials.shape[1] + len(inner), []
        for cut, own in zip(cuts, tags, strict=True):
            n = len(cut.pieces)
            whole = torch.tensor([cut.pieces, [MASKED] * n], dtype=torch.int64)
            whole[1, cut.firsts] = whole.new_tensor(own)
            starts = [*range(0, n - room, room - room // 4), max(n - room, 0)]
            seams = [0, *((a + room + b) // 2 for a, b in itertools.pairwise(starts)), n]
            for start, (first, stop) in zip(starts, itertools.pairwise(seams), strict=True):
                row = whole[:, start : start + room].clone()
                row[1, : first - start] = row[1, stop - start :] = MASKED
                if (row[1] != MASKED).any():
                    rows.append(torch.cat([opening, row, closing], 1))
        return _Windows(rows, self.config.window, self.tokenizer.pad_token_id or 0)


def _encoder_class(config: Any) -> Any:
    """Choose a class that leaves out the decoder of a model such as T5."""
    is_listed = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
    return transformers.AutoModelForTextEncoding if is_listed else transformers.AutoModel


def _listed(values: Any, name: str, kind: Any) -> list[Any]:
    if not is_ordered(values):
        raise ValueError(f"{name} must be a list, not {values!r:.40}")
    listed = list(unwrapped(values))
    if wrong := [value for value in listed if not isinstance(value, kind)]:
        raise ValueError(f"{name} cannot hold {wrong[0]!r:.40}")
    return listed
