"""The PyTorch layer against pytorch-crf, on the CPU and on a CUDA device if there is one."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import torchcrf

import fastcrf.torch
from bench.measure import Row, race

SEQUENCES, LENGTH = 32, 128
CALLS = 20  # in one timing
TRAINING, DECODING = "loss and backward", "`decode`"
TARGETS = {
    ("cpu", TRAINING): {9: 50, 45: 30},
    ("cpu", DECODING): {9: 20, 45: 20},
    ("auto", TRAINING): {9: 50, 45: 50},
    ("auto", DECODING): {9: 50, 45: 50},
}


def repeat(work: Callable[[], Any], threads: int, device: str) -> None:
    torch.set_num_threads(threads)
    for _ in range(CALLS):
        work()
    if device == "cuda":
        torch.cuda.synchronize()


def compare(k: int, device: str, backend: str, *, ragged: bool = False) -> Iterator[Row]:
    """The peer gets whichever number of threads suits it. Ragged lengths are from 1 to LENGTH."""
    torch.manual_seed(0)
    emissions = torch.randn(SEQUENCES, LENGTH, k, device=device, requires_grad=True)
    tags = torch.randint(k, (SEQUENCES, LENGTH), device=device)
    lengths = torch.linspace(1 if ragged else LENGTH, LENGTH, SEQUENCES)[torch.randperm(SEQUENCES)]
    mask = (torch.arange(LENGTH) < lengths[:, None]).to(device)
    peer = torchcrf.CRF(k, batch_first=True).to(device)
    ours = fastcrf.torch.CRF(k, batch_first=True, backend=backend).to(device)
    ours.load_state_dict(peer.state_dict())

    def train(layer: torch.nn.Module) -> None:
        layer(emissions, tags, mask).backward()

    @torch.no_grad()
    def decode(layer: Any) -> list[list[int]]:
        return layer.decode(emissions, mask)

    torch.testing.assert_close(*(layer(emissions, tags, mask) for layer in (ours, peer)))
    assert decode(ours) == decode(peer)
    every = torch.get_num_threads()
    for name, work in (TRAINING, train), (DECODING, decode):
        work(ours)  # Triton compiles on the first call
        calls = [
            functools.partial(repeat, functools.partial(work, layer), threads, device)
            for layer in (peer, ours)
            for threads in (1, every)
        ]
        times = np.array(race(*calls, rounds=5)) / CALLS
        title = f"{name}, {SEQUENCES} × {LENGTH} × {k}" + (", ragged" if ragged else "")
        target = TARGETS.get((backend, name), {}).get(k)
        if device == "cuda":
            title += f', `"{backend}"` on {torch.cuda.get_device_name()}'
            target = target if backend == "auto" else None
        yield Row(title, "pytorch-crf", min(times[:2]), *times[2:], None if ragged else target)


def run() -> Iterator[Row]:
    for k in 9, 45:
        yield from compare(k, "cpu", "cpu")
        yield from compare(k, "cpu", "cpu", ragged=True)
        if torch.cuda.is_available():
            for backend in "auto", "torch", "cpu":
                yield from compare(k, "cuda", backend)
