"""GPU benchmarks: training against Eole, and decoding against CTranslate2. Run `python -m benchmarks.gpu --help`."""
