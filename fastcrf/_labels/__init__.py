"""Labels: their integer codes, the sets allowed at a position, tagging schemes and spans."""
