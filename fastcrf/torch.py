"""A CRF layer for PyTorch, with pytorch-crf's interface. It compiles and exports."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from fastcrf._chain.potentials import Decoding
from fastcrf._core.limits import MAX_LABELS, flag, one_of, whole_number
from fastcrf._labels.constraints import as_logs, check_option, forbidden_by
from fastcrf._labels.schemes import Scheme
from fastcrf._labels.spans import Span, SpanTable
from fastcrf._labels.values import distinct_labels
from fastcrf._torch import operators
from fastcrf._torch.backend import FAILED, MASKED, Batch
from fastcrf._torch.choice import BACKENDS
from fastcrf._torch.inputs import Inputs, checked_potentials, require_likelihood, require_paths
from fastcrf._torch.loops import is_exporting
from fastcrf._torch.parameters import FIRST_RANGE, Deferred

__all__ = ["CRF"]

_REDUCTIONS = ("none", "sum", "mean", "token_mean")


class CRF(torch.nn.Module):
    """A linear-chain CRF over scores that a network gives.

    Emissions have shape (length, batch, num_tags), or with `batch_first` (batch, length, num_tags).
    A mask has their first two dimensions; where it is 0, the position is as if deleted.

    Parameters
    ----------
    num_tags : int
    batch_first : bool, optional
        By default the batch comes second, as with False, and a mask is refused if it pads on the
        right only when read with the batch first. With True or False, any mask is taken.
    constraints : {"BIO", "BIOES", "BMES", "BILOU"} or set of pairs, optional
        As for `fastcrf.CRF`. They are no part of the `state_dict`.
    labels : list, optional
        The name of each tag, to which `constraints` refers; by default, its number.
    backend : {"auto", "cpu", "triton", "torch"}
        The Cython engine, to which other devices' tensors are copied; fused kernels for CUDA; or
        plain tensor operations. On a GPU, "auto" is "triton" if that agrees with "cpu" on a small
        case at first use; otherwise it is "cpu", with a warning. An exported graph uses "torch".
    validate : bool
        Whether bad tags, or a sequence that cannot be decoded, raise `ValueError`, which makes the
        host wait for the device once a call. If not, and in a compiled or exported graph, such a
        sequence gets NaN, or a path of -1.

    Attributes
    ----------
    start_transitions, end_transitions, transitions : torch.nn.Parameter
        The last is indexed [previous, next].
    """

    _penalties: Tensor | None

    def __init__(
        self,
        num_tags: int,
        batch_first: bool | None = None,
        *,
        constraints: str | Collection[tuple[Any, Any]] | None = None,
        labels: Sequence[Any] | None = None,
        backend: str = "auto",
        validate: bool = True,
    ) -> None:
        super().__init__()
        self.num_tags = whole_number(num_tags, "num_tags", 1)
        self.batch_first = bool(batch_first)
        self._assumes_order = batch_first is None
        self.backend = one_of(backend, "backend", BACKENDS)
        self.validate = flag(validate, "validate")
        if isinstance(constraints, str) and labels is None:
            raise ValueError(f"labels must name each of the {num_tags} tags")
        given = range(min(num_tags, MAX_LABELS + 1)) if labels is None else labels
        names = _tag_names(given, "labels", num_tags)
        self._forbidden = forbidden_by(check_option(constraints), names)
        self.start_transitions = torch.nn.Parameter(torch.empty(num_tags))
        self.end_transitions = torch.nn.Parameter(torch.empty(num_tags))
        self.transitions = torch.nn.Parameter(torch.empty(num_tags, num_tags))
        for name, parameter in self._parameters.items():  # a loader may have just moved them
            if parameter.is_meta:
                self._parameters[name] = Deferred(parameter)
        self.reset_parameters()
        self._place_penalties()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._place_penalties()  # `torch.load` may have mapped them to the meta device

    def reset_parameters(self) -> None:
        """Draw every parameter uniformly from −0.1 to 0.1."""
        for parameter in self.start_transitions, self.end_transitions, self.transitions:
            torch.nn.init.uniform_(parameter, *FIRST_RANGE)

    def extra_repr(self) -> str:
        return f"num_tags={self.num_tags}"

    def forward(
        self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None, reduction: str = "sum"
    ) -> Tensor:
        """Compute the log-likelihood of the tags. Its negative is the loss.

        Parameters
        ----------
        emissions : Tensor
        tags : Tensor
            Integers in the shape of the mask, where -100 masks a position. Or, for tags that are
            only partly known, booleans in the shape of the emissions that mark the candidates.
        mask : Tensor, optional
        reduction : {"sum", "mean", "token_mean", "none"}
            Over the batch; the means are by sequences, and by the positions that count.

        Returns
        -------
        Tensor
            float32, or float64 if the emissions or parameters are. In float16 or under
            autocast, scores that overflowed give NaN here and in the gradient, so that a loss
            scaler skips the step.
        """
        one_of(reduction, "reduction", _REDUCTIONS)
        inputs = self._inputs(emissions, mask)
        tags = inputs.read_tags(tags)
        batch = inputs.batch
        if reduction == "none":
            value = operators.log_likelihoods(batch, tags, self.backend)
        else:
            value = operators.total_log_likelihood(batch, tags, self.backend)
        if self.validate and _has_values(value) and inputs.has_faults(value):
            require_likelihood(batch, tags, self._forbidden)
        if reduction in ("none", "sum"):
            return value
        # Counted in a tensor, so that neither the host waits nor a graph holds the number.
        counted = batch.kept if reduction == "token_mean" else batch.kept.sum(1) >= 0
        return value / counted.sum().clamp(min=1)

    def decode(
        self, emissions: Tensor, mask: Tensor | None = None, *, allowed: Tensor | None = None
    ) -> list[list[int]]:
        """Find the most probable tags.

        Parameters
        ----------
        emissions, mask : Tensor
        allowed : Tensor, optional
            Booleans in the shape of the emissions: the tags that each position is held to.

        Returns
        -------
        list of lists of int
            For each sequence, a tag for each position that is not masked.
        """

        def find() -> list[list[int]]:
            batch = self._inputs(emissions, mask, allowed).checked_batch()
            padded = operators.viterbi(batch, self.backend).numpy(force=True)
            if (padded == FAILED).any():
                require_paths(batch)
            is_kept = padded != MASKED
            tags, ends = padded[is_kept].tolist(), is_kept.sum(axis=1).cumsum().tolist()
            return [tags[a:b] for a, b in itertools.pairwise([0, *ends])]

        return _outside_graphs(find, "decode")

    def decode_padded(
        self, emissions: Tensor, mask: Tensor | None = None, *, allowed: Tensor | None = None
    ) -> Tensor:
        """Find the most probable tags, as a tensor. Unlike `decode`, this compiles and exports.

        Parameters
        ----------
        emissions, mask, allowed
            As for `decode`.

        Returns
        -------
        Tensor
            int64, in the shape of the mask and on the emissions' device, with -100 where masked.
        """
        inputs = self._inputs(emissions, mask, allowed)
        paths = operators.viterbi(inputs.batch, self.backend)
        checks = self.validate and _has_values(emissions)
        if checks and inputs.has_faults(torch.where(paths == FAILED, torch.nan, 0.0)):
            require_paths(inputs.batch)
        return inputs.arranged(paths)

    def decode_nbest(
        self,
        emissions: Tensor,
        n: int,
        mask: Tensor | None = None,
        *,
        allowed: Tensor | None = None,
    ) -> list[list[Decoding]]:
        """Find the `n` most probable taggings of each sequence.

        Parameters
        ----------
        emissions, mask, allowed
            As for `decode`.
        n : int

        Returns
        -------
        list of lists of Decoding
            Best first. `path` is a list of tags, and `score` the log of its probability.
        """

        def find() -> list[list[Decoding]]:
            potentials = checked_potentials(self._inputs(emissions, mask, allowed).checked_batch())
            return potentials.likeliest(n, lambda _, path: path.tolist())

        return _outside_graphs(find, "decode_nbest")

    def spans(
        self,
        emissions: Tensor,
        names: Sequence[Any],
        mask: Tensor | None = None,
        *,
        scheme: str = "auto",
        allowed: Tensor | None = None,
    ) -> list[list[Span]]:
        """Find the spans of the most probable tags, with their exact probabilities.

        Parameters
        ----------
        emissions, mask, allowed
            As for `decode`.
        names : list
            The name of each tag, such as "B-PER".
        scheme : str
            How the names spell spans, as for `fastcrf.CRF.predict_spans`.

        Returns
        -------
        list of lists of Span
            `start` and `stop` index the lists of `decode`, so masked positions are not counted.
        """

        def find() -> list[list[Span]]:
            remedy = 'for runs of plain labels, pass scheme="runs"'
            reading = Scheme.of(_tag_names(names, "names", self.num_tags), scheme, remedy)
            batch = self._inputs(emissions, mask, allowed).checked_batch()
            path = checked_potentials(batch).viterbi().path
            # A probability is a small difference of logs that grow with the length.
            precise = Batch(batch.emissions, batch.table.cpu().double(), batch.kept)
            return checked_potentials(precise).spans(path, SpanTable.of(reading), Span)

        return _outside_graphs(find, "spans")

    def marginals(
        self, emissions: Tensor, mask: Tensor | None = None, *, allowed: Tensor | None = None
    ) -> Tensor:
        """Compute the probability of each tag at each position. No gradient flows through it.

        Parameters
        ----------
        emissions, mask, allowed
            As for `decode`.

        Returns
        -------
        Tensor
            In the shape of the emissions, with zeros where masked.
        """
        inputs = self._inputs(emissions, mask, allowed)
        marginals = operators.marginals(inputs.batch, self.backend)
        checks = self.validate and _has_values(emissions)
        if checks and inputs.has_faults(marginals[:, :, 0]):
            require_paths(inputs.batch)
        return inputs.arranged(marginals)

    def _table(self) -> Tensor:
        parts = [self.transitions, self.start_transitions, self.end_transitions]
        return torch.vstack([x.float() if x.element_size() < 4 else x for x in parts])

    def _inputs(
        self, emissions: Tensor, mask: Tensor | None, allowed: Tensor | None = None
    ) -> Inputs:
        table = self._table()
        if self._penalties is not None:
            penalties = self._penalties
            if penalties.device != table.device:  # a loader assigned the parameters
                penalties = penalties.to(table.device)
                if _has_values(table):
                    self._penalties = penalties
            table = table + penalties
        batch_first = None if self._assumes_order and not self.batch_first else self.batch_first
        return Inputs(table, batch_first, emissions, mask, allowed=allowed)

    def _place_penalties(self) -> None:
        """Store the constraints as 0 or -inf. In a buffer, loaders would fill them with garbage."""
        self._penalties = None
        if self._forbidden is not None:
            logs = np.vstack(as_logs(self._forbidden)).astype(np.float32)
            device = self.transitions.device
            self._penalties = torch.from_numpy(logs).to("cpu" if device.type == "meta" else device)

    def _apply(self, *arguments: Any, **options: Any) -> Self:
        """Move the penalties with the parameters. `to`, `cuda` and their like all call this."""
        super()._apply(*arguments, **options)
        self._place_penalties()
        return self


def _tag_names(given: Sequence[Any], name: str, count: int) -> list[Any]:
    if isinstance(given, Mapping | Set):
        raise ValueError(f"{name} must be a list, in the order of the tags' numbers")
    names = distinct_labels(list(given), name, MAX_LABELS)
    if len(names) != count:
        raise ValueError(f"{name} must name each of the {count} tags")
    return names


def _has_values(tensor: Tensor) -> bool:
    """Tell whether values can be read, which they cannot in a graph or on the meta device."""
    return not (torch.compiler.is_compiling() or is_exporting() or tensor.is_meta)


def _outside_graphs(function: Callable[[], Any], name: str) -> Any:
    """Call a function that returns Python lists, which a graph would hold as constants."""
    if is_exporting():
        raise RuntimeError(
            f"{name} returns lists, which cannot be traced or exported; use decode_padded"
        )
    return (torch.compiler.disable(function) if torch.compiler.is_compiling() else function)()
