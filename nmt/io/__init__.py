"""File input and output: atomic writes, compression, binary signatures, Hub names and `.npz` archives."""
