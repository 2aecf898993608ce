"""Templates, which make attributes from bare tokens in compiled code."""
