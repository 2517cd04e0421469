"""Expansion of configs with list values into the runs of a grid search."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import reduce
from itertools import product
from math import prod
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple

from nmt.config.loading import expand_dotted_keys, load_config_overrides, split_overrides
from nmt.config.merging import ConfigTree, flatten_config
from nmt.config.plugins import get_plugin_sources
from nmt.errors import UserError
from nmt.training.config import RunConfig
from nmt.training.config_loading import resolve_config

MAX_RUNS = 500
NON_SWEEP_KEYS = "data", "plugins"  # a list under these keys is a single value, not a sweep axis
UNSET_OUTPUT = "(unset)"
SweepValues = dict[tuple[int, str], Any]  # the selected value of each sweep axis, by (layer index, key)


class SweepRun(NamedTuple):
    system: str  # the system name, shared by runs that differ only in their seed
    config: RunConfig
    plugin_sources: dict[Path, bytes]  # a snapshot, so that a later edit is not trained under this run's hash

    @property
    def title(self) -> str:
        return f"{self.system}, seed {self.config.seed}"


def build_sweep(configs: Sequence[str | Path], overrides: Mapping[str, Any]) -> list[SweepRun]:
    """Return the validated runs of `configs` with `overrides` applied, in order and without duplicates."""
    configs = list(dict.fromkeys(map(str, configs)))
    stems = [Path(config).stem for config in configs]
    unique_runs: dict[str, SweepRun] = {}
    for config, stem in zip(configs, stems, strict=True):
        name = stem if stems.count(stem) == 1 else _shorten_absolute_path(config, configs)
        for run in _expand_sweep(config, name, load_config_overrides(config) + split_overrides(overrides)):
            unique_runs.setdefault(_serialize_config(run.config), run)
    runs = list(unique_runs.values())
    _check_controlled_settings(runs)
    return runs


def _expand_sweep(config: str | Path, name: str, layers: list[ConfigTree]) -> Iterator[SweepRun]:
    """Return one run of `config` for each element of the Cartesian product of the list values in `layers`."""
    sweep_axes = {
        (layer_index, key): values
        for layer_index, layer in enumerate(layers)
        for key, values in flatten_config(layer).items()
        if _is_swept(key, values)
    }
    if not 0 < (run_count := prod(map(len, sweep_axes.values()))) <= MAX_RUNS:
        raise UserError(
            f"The list values of {', '.join(key for _, key in sweep_axes)} must expand to "
            f"between 1 and {MAX_RUNS} runs, but expand to {run_count}."
        )
    runs: dict[str, tuple[RunConfig, SweepValues]] = {}
    for values in product(*sweep_axes.values()):
        axis_values, selected_layers = dict(zip(sweep_axes, values, strict=True)), deepcopy(layers)
        for (layer_index, key), value in axis_values.items():
            *path, leaf_key = key.split(".")
            reduce(getitem, path, selected_layers[layer_index])[leaf_key] = expand_dotted_keys({leaf_key: value})[
                leaf_key
            ]
        try:
            run = resolve_config(config, [{"output": UNSET_OUTPUT}, *selected_layers])
        except UserError as error:
            raise UserError(f"{_build_run_names(name, [axis_values], list(axis_values))[0]}: {error}") from None
        runs.setdefault(_serialize_config(run), (run, axis_values))

    # An axis that a later layer overrides has no effect, so it is omitted from the system names.
    run_configs, run_axis_values = zip(*runs.values(), strict=True)
    varying_axes = [
        axis
        for axis in sweep_axes
        if any(axis_values[axis] != run_axis_values[0][axis] for axis_values in run_axis_values)
    ]
    plugin_sources = (get_plugin_sources(run.plugins) for run in run_configs)
    return map(SweepRun, _build_run_names(name, run_axis_values, varying_axes), run_configs, plugin_sources)


def _is_swept(key: str, value: Any) -> bool:
    if not isinstance(value, list) or key.partition(".")[0] in NON_SWEEP_KEYS:
        return False
    return key != "training.freeze" or any(isinstance(item, list) for item in value)  # its value is itself a list


def _build_run_names(name: str, run_axis_values: Sequence[SweepValues], axes: Sequence[tuple[int, str]]) -> list[str]:
    """Return a system name for each of `run_axis_values`, such as `luong-global score=dot`.

    The key of each of `axes` is shortened to its shortest unique suffix.
    """
    settings = [
        flatten_config({key: axis_values[layer_index, key] for layer_index, key in axes if key != "seed"})
        for axis_values in run_axis_values
    ]
    keys = {key.removesuffix(".type") for run_settings in settings for key in run_settings}

    def shorten_key(key: str) -> str:
        components = key.removesuffix(".type").split(".")
        suffixes = (".".join(components[start:]) for start in reversed(range(len(components))))
        return next(
            (suffix for suffix in suffixes if sum(f".{other_key}".endswith(f".{suffix}") for other_key in keys) == 1),
            key,
        )

    def format_setting(key: str, value: Any) -> str:
        alternatives = (run_settings[key] for run_settings in settings if key in run_settings)
        return f"{shorten_key(key)}={_shorten_absolute_path(value, alternatives)}"

    return [
        " ".join([name, *(format_setting(key, value) for key, value in run_settings.items())])
        for run_settings in settings
    ]


def _shorten_absolute_path(value: Any, alternatives: Iterable[Any]) -> str:
    """Return `value` as text. An absolute path is shortened to its shortest suffix that none of `alternatives` has.

    System names are written to reports and directory names, which must not reveal the user's directory layout.
    """
    path = Path(str(value))
    if not path.is_absolute():
        return str(value)
    other_components = {Path(str(alternative)).parts for alternative in alternatives} - {path.parts}
    for length in range(1, len(path.parts)):
        if all(components[-length:] != path.parts[-length:] for components in other_components):
            return "/".join(path.parts[-length:])
    return "/".join(["...", *path.parts[1:]])


def _serialize_config(run: RunConfig) -> str:
    return run.model_dump_json(exclude={"output"})


def _check_controlled_settings(runs: Sequence[SweepRun]) -> None:
    getters = {
        "data": lambda run: run.data,
        "tokenizer": lambda run: run.tokenizer,
        "training.steps, epochs or minutes": lambda run: run.training.training_limit,
        "output": lambda run: run.output,
    }
    for run, (key, get_value) in product(runs, getters.items()):
        if get_value(run.config) != get_value(runs[0].config):
            raise UserError(
                f"'{runs[0].system}' and '{run.system}' differ in {key}, which must be equal for all systems. "
                "Set a single value with a KEY=VALUE override."
            )
