# The engine: one source, built once per instruction set and precision. An include file may use
# those that its `Needs` line names, and whatever they need in turn.

include "simd/vector.pxi"
include "simd/rows.pxi"

include "chain/sparse.pxi"
include "chain/stay_or_jump.pxi"
include "chain/pruning.pxi"
include "chain/transitions.pxi"
include "chain/allowed.pxi"
include "chain/viterbi.pxi"
include "chain/nbest.pxi"
include "chain/logspace.pxi"
include "chain/spans.pxi"
include "chain/block.pxi"
include "chain/forward.pxi"
include "chain/backward.pxi"
include "chain/carry.pxi"
include "chain/smoother.pxi"
include "chain/entry.pxi"

include "linear/scores.pxi"
include "linear/potentials.pxi"
include "linear/tagger.pxi"
include "linear/likelihood.pxi"
include "linear/gradient.pxi"
include "linear/segments.pxi"
include "linear/online.pxi"
include "linear/screening.pxi"

include "optimize/merge.pxi"

include "layer/padded.pxi"
