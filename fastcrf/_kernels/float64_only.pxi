# The part of the engine that is built in float64 only: the hidden Markov models, and the solvers
# that have no use for float32.
#
# Needs engine.pxi.

include "linear/partial.pxi"
include "linear/counts_by_total.pxi"
include "linear/mistakes.pxi"

include "hmm/emissions.pxi"
include "hmm/poisson.pxi"
include "hmm/gaussians.pxi"
include "hmm/categorical.pxi"
include "hmm/patterns.pxi"
include "hmm/runs.pxi"
include "hmm/messages.pxi"
include "hmm/narrow.pxi"
include "hmm/entry.pxi"
include "hmm/em_step.pxi"
include "hmm/regression.pxi"
include "hmm/repeats.pxi"
include "hmm/filter.pxi"
