"""Items and matrices become one integer-coded corpus, once."""
