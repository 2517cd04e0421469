"""The `cpu` backend: modules lowered to compiled kernels, and traced decoder steps."""
