"""A pairwise preference study: its design, its vote database, its endpoints and its analysis."""
