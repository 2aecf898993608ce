"""Cut a genome into segments of high and low GC content, and print them as BED.

    python examples/genome.py [FASTA file]

Without a path it makes up a genome with two GC-rich islands.
"""

import itertools
import sys

import numpy as np

import fastcrf

MEAN_LENGTH = 10_000  # of a segment, in bases


def made_up():
    rng = np.random.default_rng(0)

    def bases(n, gc):
        return "".join(rng.choice(list("ACGT"), n, p=np.array([1 - gc, gc, gc, 1 - gc]) / 2))

    return "".join(map(bases, [30_000, 5_000, 40_000, 8_000, 20_000], [0.4, 0.6, 0.4, 0.6, 0.4]))


def main(path=None):
    records = fastcrf.io.read_fasta(path) if path else [("made-up", made_up())]
    genome = dict(records)

    # The transitions are fixed, or the states might learn codons instead of long stretches.
    leave = 1 / MEAN_LENGTH
    chain = {"startprob": [0.5, 0.5], "transmat": [[1 - leave, leave], [leave, 1 - leave]]}
    options = {"symbols": "ACGT", "unseen": "missing"}  # or a state would learn the gaps of N
    hmm = fastcrf.CategoricalHMM(init=chain, fixed=list(chain), n_init=3, **options)
    hmm.fit(list(genome.values()))
    gc = hmm.emissionprob_[:, np.isin(hmm.symbols_, ["G", "C"])].sum(axis=1)

    for name, sequence in genome.items():
        states = hmm.predict(sequence)
        edges = np.flatnonzero(np.diff(states, prepend=-1, append=-1))
        for start, stop in itertools.pairwise(edges):
            print(name, start, stop, f"GC={gc[states[start]]:.0%}", sep="\t")


if __name__ == "__main__":
    main(*sys.argv[1:])
