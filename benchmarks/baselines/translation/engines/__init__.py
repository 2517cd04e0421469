"""One module per engine. Its `load_engine(job)` returns a function that maps source lines to translations."""
