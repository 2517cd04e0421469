"""Benchmark of fine-tuning: the in-domain gain, the loss on the original domain, and the time and memory."""
