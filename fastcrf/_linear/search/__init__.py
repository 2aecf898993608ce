"""Choose the penalties of a tagger by cross-validation."""
