"""HELIOS (Djeghim et al., arXiv 2609.00901): relighting conditioned on albedo and solar altitude."""
