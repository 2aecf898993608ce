"""The `fastcrf` command."""
