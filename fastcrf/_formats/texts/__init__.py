"""Texts with spans of characters, as annotation tools export them."""
