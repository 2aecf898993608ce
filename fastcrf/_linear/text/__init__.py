"""Taggers of running text: documents, default features, and the choice of penalties."""
