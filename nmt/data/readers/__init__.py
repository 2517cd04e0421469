"""Corpus readers, one module per group of file formats."""
