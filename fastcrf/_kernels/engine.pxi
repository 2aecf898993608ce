# The engine: one source, built once per instruction set and precision.

include "vector.pxi"
include "rows.pxi"
include "transitions.pxi"

include "viterbi.pxi"
include "nbest.pxi"
include "logspace.pxi"
include "lattice.pxi"
include "smoother.pxi"
include "chains.pxi"

include "linear.pxi"
include "chained.pxi"
include "tagger.pxi"
include "gradient.pxi"
include "online.pxi"
include "pooling.pxi"
