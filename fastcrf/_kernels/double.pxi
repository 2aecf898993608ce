# What is built in float64 only: the hidden Markov models, and the solvers that need no other.

import numpy as np

include "emissions.pxi"
include "gaussians.pxi"
include "relay.pxi"
include "hidden.pxi"

include "partial.pxi"
include "scaling.pxi"
include "mistakes.pxi"
