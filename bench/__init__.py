"""Speed and memory of fastcrf beside its peers: ``python -m bench --help``."""
