"""Corpus filtering, held-out sets and corpus statistics."""
