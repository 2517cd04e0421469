"""Translation speed of nmt against CTranslate2, Eole and JoeyNMT, all with the same weights.

`cases` defines the workloads, and `tuning` finds each baseline's fastest settings. `runner` runs the engines in
interleaved rounds, each in a `worker` process. `speedup` and `report` summarize the timings.
"""
