"""Corpus files, and the model files of other tools."""
