# The part of the engine that is built in float64 only: the hidden Markov models, the kernels for
# few states, and the solvers that have no use for float32.
#
# Needs engine.pxi.

include "linear/partial.pxi"
include "linear/counts_by_total.pxi"
include "linear/mistakes.pxi"

include "simd/lanes.pxi"

include "hmm/emissions.pxi"
include "hmm/poisson.pxi"
include "hmm/gaussians.pxi"
include "hmm/categorical.pxi"
include "hmm/patterns.pxi"
include "hmm/regression.pxi"

include "lanes/stretches.pxi"
include "lanes/forward_backward.pxi"
include "lanes/viterbi.pxi"

include "phrases/viterbi.pxi"
include "phrases/parsing.pxi"
include "phrases/forward_backward.pxi"
include "hmm/messages.pxi"
include "hmm/entry.pxi"
include "hmm/em_step.pxi"
include "hmm/filter.pxi"
