"""Preparation, tuning and interleaved execution of the systems of one case."""

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from sacrebleu import corpus_bleu

from baselines.corpus import sample_evenly
from baselines.process import CORE_COUNT, BenchmarkError, run_process
from baselines.translation import tuning
from baselines.translation.cases import CASES
from baselines.translation.engines.common import load_tokenizer
from baselines.translation.job import Job, get_import_environment
from baselines.translation.result_cache import ResultCache, compute_fingerprint
from baselines.translation.speedup import SystemResult

DISPLAY_NAMES = {"ctranslate2": "CTranslate2 int8", "eole": "Eole", "joeynmt": "JoeyNMT"}
INT8_SYSTEM = "nmt int8"
TUNING_LINE_COUNT, LATENCY_TUNING_LINE_COUNT = 300, 40


@dataclass(frozen=True, kw_only=True)
class TranslationPlan:
    corpora_directory: Path
    model_paths: Sequence[Path]
    work_directory: Path
    interpreters: Mapping[str, str]
    """The Python executable of each baseline."""
    round_count: int
    max_lines: int | None

    def find_model(self, name: str) -> Path:
        """Return the first of `model_paths` that is a model directory, or its subdirectory `name` if that is one."""
        for path in self.model_paths:
            for directory in (path, path / name):
                if (directory / "model.safetensors").is_file():
                    return directory
        paths = ", ".join(map(str, self.model_paths))
        raise BenchmarkError(f"MODELS must be a model directory or contain one named {name}, but is {paths}.")

    def open_cache(self, name: str) -> ResultCache:
        return ResultCache(self.work_directory / name)


def prepare_workloads(plan: TranslationPlan, case_names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Return the lines, references and search settings of each case, and export its model to `exports/CASE`."""
    directory = plan.work_directory / "exports"
    directory.mkdir(parents=True, exist_ok=True)
    request = {"corpora": str(plan.corpora_directory), "max_lines": plan.max_lines}
    request["models"] = {name: str(plan.find_model(CASES[name].model_name)) for name in case_names}
    (directory / "request.json").write_text(json.dumps(request))
    run_process([sys.executable, "-m", "baselines.translation.prepare"], directory, get_import_environment())
    return json.loads((directory / "workloads.json").read_text())


def create_jobs(plan: TranslationPlan, case_name: str, workload: Mapping[str, Any]) -> dict[str, Job]:
    """Return the job of each system by display name: nmt's default mode first, and each baseline after tuning."""
    case = CASES[case_name]
    nmt_job = Job(
        engine="nmt",
        python=sys.executable,
        model_directory=str(plan.find_model(case.model_name)),
        lines=workload["lines"],
        warmup_lines=workload["warmup_lines"],
        measures_latency=case.measures_latency,
        beam=case.beam,
        settings={"protect": case.protect},
        **workload["search"],
    )
    jobs = {f"nmt default ({workload['mode']})": nmt_job}
    if "ctranslate2" in case.baselines:
        jobs[INT8_SYSTEM] = replace(nmt_job, settings=nmt_job.settings | {"mode": "int8"})
    export_directory = str(plan.work_directory / "exports" / case_name)
    for engine in case.baselines:
        job = replace(nmt_job, engine=engine, python=plan.interpreters[engine], model_directory=export_directory)
        search_space = tuning.get_search_space(engine, case.measures_latency)
        tuned_job = jobs[DISPLAY_NAMES[engine]] = tune_job(plan, case.model_name, job, search_space)
        if engine == "ctranslate2" and "shortlist" in workload["mode"]:
            # A batch uses the union of its sentences' vocabularies, so a smaller batch size may now be faster.
            vmap_space = {name: [value] for name, value in tuned_job.settings.items()}
            vmap_space |= {"batch": search_space["batch"], "use_vmap": [True]}
            jobs[f"{DISPLAY_NAMES[engine]}+vmap"] = tune_job(plan, case.model_name, job, vmap_space)
    return jobs


def tune_job(plan: TranslationPlan, model_name: str, job: Job, search_space: tuning.SearchSpace) -> Job:
    """Return `job` with the settings of `search_space` that are fastest on a sample of its lines."""
    line_count = LATENCY_TUNING_LINE_COUNT if job.measures_latency else TUNING_LINE_COUNT
    lines, warmup_lines = sample_evenly(job.lines, line_count), sample_evenly(job.warmup_lines, line_count // 8)

    def measure_seconds(settings: tuning.Settings, timeout: float | None) -> float:
        trial = replace(job, lines=lines, warmup_lines=warmup_lines, settings=settings, timeout=timeout)
        seconds = sum(trial.run_worker(plan.work_directory).call_seconds)
        print(f"Tuning {job.engine}: {format_settings(settings)}: {seconds:.2f} s", file=sys.stderr)
        return seconds

    key = job.beam, len(lines), CORE_COUNT, search_space
    search = partial(tuning.find_fastest_settings, search_space, measure_seconds)
    return replace(job, settings=plan.open_cache("settings").get_or_compute(f"{job.engine}-{model_name}", key, search))


def format_settings(settings: tuning.Settings) -> str:
    """Return a description of a baseline's tuned `settings`, or "" for nmt, which is not tuned."""
    if "workers" not in settings:
        return ""
    descriptions = settings | {"workers": "{} × {} threads".format(*settings["workers"]), "use_vmap": None}
    descriptions["batch"] = "batches of {} {}".format(*settings["batch"])
    return ", ".join(filter(None, descriptions.values()))


def run_round(jobs: Mapping[str, Job], round_index: int, work_directory: Path) -> dict[str, Any]:
    """Run each of `jobs` once. The order rotates with `round_index`, to cancel order effects."""
    names, offset, results = list(jobs), round_index % len(jobs), {}
    for name in names[offset:] + names[:offset]:
        results[name] = asdict(jobs[name].run_worker(work_directory))
        print(f"Round {round_index + 1}, {name}: {sum(results[name]['call_seconds']):.2f} s", file=sys.stderr)
    return results


def run_case(
    plan: TranslationPlan, case_name: str, jobs: Mapping[str, Job], references: list[str]
) -> list[SystemResult]:
    """Return the result of each of `jobs`. Only complete rounds are cached, so compared runs are always consecutive."""
    nmt_job, cache = next(iter(jobs.values())), plan.open_cache("rounds")
    key = compute_fingerprint(Path(nmt_job.model_directory)), CORE_COUNT, [asdict(job) for job in jobs.values()]
    rounds = [
        cache.get_or_compute(f"{case_name}-{index + 1}", key, partial(run_round, jobs, index, plan.work_directory))
        for index in range(plan.round_count)
    ]
    tokenizer, results = load_tokenizer(nmt_job), []
    for name, job in jobs.items():
        translations = rounds[0][name]["translations"]
        result = SystemResult(
            name=name,
            round_timings=[round_results[name]["call_seconds"] for round_results in rounds],
            bleu=corpus_bleu(translations, [references], force=True).score,
            tokens_per_line=sum(map(len, tokenizer.encode(translations))) / len(translations),
            uses_vmap=job.settings.get("use_vmap", False),
        )
        results.append(result)
    return results
