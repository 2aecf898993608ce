# What hidden Markov models add to the engine. It is built in float64 only.

import numpy as np

include "emissions.pxi"
include "gaussians.pxi"
include "relay.pxi"
include "hidden.pxi"
