"""The emission families: what a state's observations look like, and how that is learned."""
