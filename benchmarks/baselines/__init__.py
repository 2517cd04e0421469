"""Benchmarks of nmt against other toolkits, with one adapter module per toolkit. Run them with benchmark.py."""
