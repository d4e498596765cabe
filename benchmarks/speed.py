"""
Compare the speed of sb3-robust with that of other libraries. Run `make benchmark` on an idle Linux machine.

The measurements are interleaved, so that a temporary slowdown affects all libraries equally. Each value is the median
over the rounds, and each ratio is the median of the per-round ratios. Below each table is the difference between the
ratios from its odd rounds and those from its even rounds. Worker processes measure everything except the commands: see
speed_worker.py and speed_to_return.py.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import yaml

REPOSITORY = Path(__file__).resolve().parents[1]
CUSTOM_TASK = "CustomXml-v0"
#: The tasks that were profiled during the optimization of the package.
PROFILED_TASKS = ["Hopper-v5", "HalfCheetah-v5", "Ant-v5"]
#: Tasks that were not profiled.
HELD_OUT_TASKS = ["Walker2d-v5", "Humanoid-v5", "Reacher-v5", CUSTOM_TASK]
INVALID_FLAG = "--no-such-flag"

#: A JSON message to speed_worker.py.
type Request = dict[str, object]
#: The metrics of one case in each round.
type Measurements = list[dict[str, float]]
#: The header row, followed by the data rows.
type Table = Iterator[list[object]]


class Case(NamedTuple):
    #: Each library runs in a separate worker process.
    library: str
    request: Request


class Benchmark:
    """Measures the rows of a table in worker processes, which `exit_stack` closes."""

    def __init__(self, args: argparse.Namespace, exit_stack: ExitStack) -> None:
        self._args, self._exit_stack = args, exit_stack
        self._has_peer_libraries = args.peers != sys.executable
        self._workers: dict[str, subprocess.Popen] = {}
        #: For each ratio with several rounds, the relative difference between the odd and the even rounds.
        self.ratio_differences: list[float] = []

    def measure_stepping(self) -> Table:
        yield ["Task", "Envs", "Noise", "Steps/s", "In MuJoCo", "Dummy", "Subproc", "EnvPool", "MB"]
        rows = [(task, 32, wrapper) for task in PROFILED_TASKS for wrapper in ("ProcessNoise", "DynamicsNoise")]
        rows += [(task, 32, "ProcessNoise") for task in HELD_OUT_TASKS]
        rows += [(task, 32, "default config") for task in self._args.robots]
        # The largest cases come last, because a worker does not return freed memory to the operating system.
        rows += [(task, n_envs, "ProcessNoise") for n_envs in (1, 512) for task in ("Hopper-v5", "Reacher-v5")]
        for task, n_envs, wrapper in self._filter_rows_by_task(rows):
            request = {"kind": "stepping", "task": task, "n_envs": n_envs}
            cases = {
                vec_env: Case("sb3_robust", request | {"vec_env": vec_env, "wrapper": wrapper})
                for vec_env in ("batch", "dummy", *(["subproc"] if n_envs <= 32 else []))
            }
            if self._has_peer_libraries and task not in (CUSTOM_TASK, *self._args.robots):
                cases["envpool"] = Case("envpool", request | {"vec_env": "envpool"})
            measurements = self._measure_cases(cases)
            batch_measurements = measurements["batch"]
            yield [
                format_task(task),
                n_envs,
                wrapper.removesuffix("Noise").lower(),
                f"{compute_median_speed(batch_measurements):,.0f}",
                format_mujoco_fraction(batch_measurements),
                *(
                    self._format_speed_ratio(batch_measurements, measurements.get(vec_env))
                    for vec_env in ("dummy", "subproc", "envpool")
                ),
                format_peak_memory(batch_measurements),
            ]

    def measure_training(self) -> Table:
        yield ["Task", "Algorithm", "Envs", "Width", "Steps/s", "In MuJoCo", "SB3", "SBX", "With ARPL", "MB", "SB3 MB"]
        rows = [(task, "ppo", 32, 64) for task in (*PROFILED_TASKS, *HELD_OUT_TASKS, *self._args.robots)]
        rows += [(task, "trpo", 32, 64) for task in PROFILED_TASKS]
        rows += [("Hopper-v5", "ppo", n_envs, width) for n_envs, width in ((32, 256), (1, 64))]
        rows += [("Hopper-v5", "ppo", 128, 64), ("HalfCheetah-v5", "ppo", 128, 64), ("Hopper-v5", "ppo", 512, 64)]
        for task, algo, n_envs, width in self._filter_rows_by_task(rows):
            request = {"kind": "training", "task": task, "n_envs": n_envs, "algo": algo, "width": width}
            cases = create_method_cases(request, ["arpl", "nominal"])
            cases["sb3"] = self._select_stock_case(request)
            if algo == "ppo" and self._has_peer_libraries:
                cases["sbx"] = Case("sbx", cases["sb3"].request | {"method": "sbx"})
            measurements = self._measure_cases(cases)
            nominal_measurements = measurements["nominal"]
            yield [
                format_task(task),
                algo.upper(),
                n_envs,
                width,
                f"{compute_median_speed(nominal_measurements):,.0f}",
                format_mujoco_fraction(nominal_measurements),
                self._format_speed_ratio(nominal_measurements, measurements["sb3"]),
                self._format_speed_ratio(nominal_measurements, measurements.get("sbx")),
                self._format_speed_ratio(measurements["arpl"], nominal_measurements),
                format_peak_memory(nominal_measurements),
                format_peak_memory(measurements["sb3"]),
            ]

    def measure_phases(self) -> Table:
        yield ["PPO relative to SB3", "First 100,000 steps", "Steady state", "Steady state on one core"]
        for task in filter(self._is_task_selected, ["Hopper-v5", "HalfCheetah-v5", "Walker2d-v5"]):
            request = create_ppo_request(task)
            cases = create_method_cases(request, ["nominal"]) | {"sb3": self._select_stock_case(request)}
            results = [
                {
                    name: [self._send_request(library, case_request | {"kind": "first_steps", "n_steps": 100_000})]
                    for name, (library, case_request) in cases.items()
                }
            ]
            with TemporaryDirectory() as directory:
                checkpoint = {"checkpoint": f"{directory}/checkpoint.pt"}
                self._send_request("sb3_robust", {"kind": "pretraining", "task": task} | checkpoint)
                cases = {name: Case(library, request | checkpoint) for name, (library, request) in cases.items()}
                results.append(self._measure_cases(cases))
                cases["sb3"] = Case("sb3", cases["sb3"].request | {"vec_env": "dummy"})
                results.append(self._measure_cases(cases, n_cores=1))
            yield [task, *(self._format_speed_ratio(result["nominal"], result["sb3"]) for result in results)]

    def measure_methods(self) -> Table:
        methods = ["rarl", "atla", "smooth", "robust"]
        yield ["Speed relative to nominal PPO", *methods]
        for task in filter(self._is_task_selected, ["Hopper-v5", "Ant-v5", *self._args.robots]):
            measurements = self._measure_cases(create_method_cases(create_ppo_request(task), ["nominal", *methods]))
            ratios = (self._format_speed_ratio(measurements[method], measurements["nominal"]) for method in methods)
            yield [format_task(task), *ratios]

    def measure_wrappers(self) -> Table:
        wrappers = ["ProcessNoise", "ObservationNoise", "ActionNoise", "DynamicsNoise"]
        yield ["Step time relative to the unwrapped env", *wrappers]
        for task in filter(self._is_task_selected, [*PROFILED_TASKS, "Reacher-v5"]):
            request = {"kind": "single_env", "task": task}
            cases = {"unwrapped": Case("sb3_robust", request)}
            cases |= {wrapper: Case("sb3_robust", request | {"wrapper": wrapper}) for wrapper in wrappers}
            measurements = self._measure_cases(cases)
            yield [
                task,
                *(self._format_speed_ratio(measurements["unwrapped"], measurements[wrapper]) for wrapper in wrappers),
            ]

    def measure_commands(self) -> Table:
        yield ["Seconds, start-up included", "sb3-robust", "rl-zoo3"]
        plugin_command, zoo_command = [sys.executable, "-m", "sb3_robust"], [self._args.peers, "-m", "rl_zoo3.train"]
        with TemporaryDirectory() as directory:
            sb3_config_path = Path(directory, "sb3.yml")
            plugin_config = (REPOSITORY / "zoo_hyperparams/nominal/ppo.yml").read_text()
            sb3_config_path.write_text(
                plugin_config.replace("sb3_robust.policies.", "").replace("vec_env_wrapper", "# ")
            )
            flags = ["--env", "Hopper-v5", "-n", "100000", "-f", directory, "--eval-freq", "-1", "--num-threads", "1"]
            run_directory = f"{directory}/ppo/Hopper-v5_1"
            for label, *commands in [
                ("`--help`", [*plugin_command, "--help"], [*zoo_command, "--help"]),
                ("A usage error", [*plugin_command, "compare", INVALID_FLAG], [*zoo_command, INVALID_FLAG]),
                (
                    "`train`, 100,000 steps of Hopper",
                    [*plugin_command, "train", "--method", "nominal", *flags],
                    [*zoo_command, "-conf", str(sb3_config_path), *flags],
                ),
                (
                    "`evaluate --suite nominal`",
                    [*plugin_command, "evaluate", run_directory, "--suite", "nominal", "--out", directory],
                ),
            ]:
                cells = [f"{time_command(command):.2f}" for command in commands]
                yield [label, *cells, *[""] * (2 - len(cells))]

    def measure_time_to_return(self) -> Table:
        args, timeout = self._args, 300.0
        yield [f"Seconds to a return of {args.target_return:g} on Hopper-v5, start-up included", "Median", "Seeds"]
        with TemporaryDirectory() as directory:
            train_command = ["sb3_robust", "train", "--method", "nominal"]
            rows = [
                ("sb3-robust's `nominal` config", sys.executable, REPOSITORY, train_command),
                (
                    "The same, with the cheaper integrator",
                    sys.executable,
                    REPOSITORY,
                    [*train_command, "--fast-integrator"],
                ),
            ]
            if args.baseline:
                rows.append(("The baseline's `nominal` config", sys.executable, args.baseline, train_command))
            else:
                zoo_command = ["rl_zoo3.train", "-conf", write_zoo_hopper_config(directory)]
                rows.append(("The zoo's tuned config, on unmodified SB3", args.peers, directory, zoo_command))
            for label, interpreter, checkout, command in rows:
                flags = ["--env", "Hopper-v5", "-f", directory, "--eval-freq", "-1"]
                durations: list[float] = []
                # If two of the three seeds time out, the median is a timeout, so the third seed is skipped.
                while len(durations) < 3 and durations.count(math.inf) < 2:
                    seed_command = [*command, *flags, "--seed", str(len(durations))]
                    durations.append(time_training(interpreter, checkout, seed_command, args.target_return, timeout))
                median_cell, *seed_cells = (
                    f"{seconds:.0f}" if seconds < math.inf else f"over {timeout:.0f}"
                    for seconds in (median(durations), *durations)
                )
                yield [label, median_cell, ", ".join(seed_cells)]
                timeout = min(timeout, 5 * median(durations))

    def _format_speed_ratio(self, numerators: Measurements, denominators: Measurements | None) -> str:
        """Return the median ratio of the speeds, or an empty cell if `denominators` was not measured."""
        if not denominators:
            return ""
        ratios = [
            numerator["steps_per_second"] / denominator["steps_per_second"]
            for numerator, denominator in zip(numerators, denominators, strict=True)
        ]
        if len(ratios) > 1:
            self.ratio_differences.append(abs(median(ratios[::2]) - median(ratios[1::2])) / median(ratios))
        return f"{median(ratios):.2f}"

    def _send_request(self, library: str, request: Request) -> Any:
        """Return the parsed response of the library's worker, which is started on first use."""
        if library not in self._workers:
            interpreter = sys.executable if library == "sb3_robust" else self._args.peers
            command = [interpreter, Path(__file__).with_name("speed_worker.py")]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            self._workers[library] = self._exit_stack.enter_context(process)
        print(json.dumps(request), file=self._workers[library].stdin, flush=True)
        return json.loads(self._workers[library].stdout.readline())

    def _select_stock_case(self, request: Request) -> Case:
        """Return the case of stock SB3 with the faster of its two VecEnvs."""
        vec_envs = ["dummy", "subproc"] if request["n_envs"] == 32 else ["dummy"]
        cases = [Case("sb3", request | {"vec_env": vec_env, "method": "sb3"}) for vec_env in vec_envs]
        if len(cases) == 1:
            return cases[0]
        return max(cases, key=lambda case: self._measure_once(case)["steps_per_second"])

    def _measure_once(self, case: Case, n_cores: int | None = None) -> dict[str, float]:
        return self._send_request(case.library, case.request | {"min_seconds": self._args.seconds, "n_cores": n_cores})

    def _measure_cases(self, cases: Mapping[str, Case], n_cores: int | None = None) -> dict[str, Measurements]:
        measurements: dict[str, Measurements] = {case_name: [] for case_name in cases}
        for _ in range(self._args.rounds):
            for case_name, case in cases.items():
                measurements[case_name].append(self._measure_once(case, n_cores))
        for library in self._workers:
            self._send_request(library, {"kind": "clear"})
        return measurements

    def _is_task_selected(self, task: str) -> bool:
        return not self._args.tasks or format_task(task) in self._args.tasks

    def _filter_rows_by_task[Row: tuple](self, rows: Sequence[Row]) -> list[Row]:
        return [row for row in rows if self._is_task_selected(row[0])]


TABLES: dict[str, Callable[[Benchmark], Table]] = {
    "stepping": Benchmark.measure_stepping,
    "training": Benchmark.measure_training,
    "phases": Benchmark.measure_phases,
    "methods": Benchmark.measure_methods,
    "wrappers": Benchmark.measure_wrappers,
    "commands": Benchmark.measure_commands,
    "time-to-return": Benchmark.measure_time_to_return,
}
#: The noisier tables have more rounds, so that their ratios repeat within 10%.
DEFAULT_ROUNDS, ROUNDS = 4, {"stepping": 12, "training": 8, "methods": 8}


def create_method_cases(request: Request, methods: Sequence[str]) -> dict[str, Case]:
    return {method: Case("sb3_robust", request | {"vec_env": "batch", "method": method}) for method in methods}


def create_ppo_request(task: str) -> Request:
    return {"kind": "training", "task": task, "n_envs": 32, "algo": "ppo", "width": 64}


def compute_median_speed(measurements: Measurements) -> float:
    return median(metrics["steps_per_second"] for metrics in measurements)


def format_mujoco_fraction(measurements: Measurements) -> str:
    return f"{median(metrics['mujoco_fraction'] for metrics in measurements):.0%}"


def format_task(task: str) -> str:
    return task.rpartition(":")[2]


def format_peak_memory(measurements: Measurements) -> str:
    return f"{measurements[0]['peak_megabytes']:,.0f}"


def time_command(command: Sequence[str]) -> float:
    start_time = time.perf_counter()
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != (expected_code := 2 if INVALID_FLAG in command else 0):
        raise RuntimeError(f"{command} must exit with {expected_code}, got {result.returncode}:\n{result.stderr}")
    return time.perf_counter() - start_time


def write_zoo_hopper_config(directory: str) -> str:
    """Write rl-zoo3's tuned PPO config for Hopper under the id Hopper-v5, and return the path of the file."""
    config_path = Path(find_spec("rl_zoo3").origin).with_name("hyperparams") / "ppo.yml"
    env_configs, output_path = yaml.safe_load(config_path.read_bytes()), Path(directory, "zoo.yml")
    output_path.write_text(yaml.safe_dump({"Hopper-v5": env_configs.get("Hopper-v5") or env_configs["Hopper-v4"]}))
    return str(output_path)


def time_training(
    interpreter: str, checkout: str | Path, command: Sequence[str], target_return: float, timeout: float
) -> float:
    """Return the seconds until `python -m COMMAND`, imported from `checkout`, reaches `target_return`, or infinity."""
    script = Path(__file__).with_name("speed_to_return.py")
    arguments = [interpreter, script, *map(str, (time.time(), target_return, timeout)), *command]
    result = subprocess.run(arguments, env=os.environ | {"PYTHONPATH": str(checkout)}, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{command} must exit with 0, got {result.returncode}:\n{result.stderr}")
    return float(result.stdout.split()[-1])


def print_repeatability(differences: Sequence[float]) -> None:
    if differences:
        print(
            f"\nThe odd and the even rounds differ by a median of {median(differences):.1%} and at most "
            f"{max(differences):.1%}. {sum(difference <= 0.1 for difference in differences)} of {len(differences)} "
            "ratios repeat within 10%.",
            flush=True,
        )


def print_table(table: Table) -> None:
    """Print each row in Markdown as soon as it is measured."""
    header = next(table)
    print(f"\n{format_row(header)}\n{'|---' * len(header)}|", flush=True)
    for row in table:
        print(format_row(row), flush=True)


def format_row(cells: Sequence[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def parse_checkout(path: str) -> Path:
    # Without the package in `path`, Python would import the installed one.
    if not Path(path, "sb3_robust").is_dir():
        raise argparse.ArgumentTypeError(f"{path} must contain the directory sb3_robust")
    return Path(path).resolve()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=sys.executable, help="the Python interpreter that has SBX and EnvPool")
    parser.add_argument("--tables", nargs="+", choices=list(TABLES), default=list(TABLES))
    parser.add_argument("--tasks", nargs="+", help="measure only the rows of these tasks")
    parser.add_argument("--robots", nargs="+", default=[], metavar="MODULE:ID", help="additional MuJoCo envs")
    parser.add_argument("--baseline", type=parse_checkout, help="another checkout, for the table time-to-return")
    parser.add_argument("--target-return", type=float, default=3000.0, help="for the table time-to-return")
    parser.add_argument("--seconds", type=float, default=0.5, help="the minimum duration of one measurement")
    parser.add_argument("--rounds", type=int, help="the number of rounds in every table")
    args = parser.parse_args()
    requested_rounds = args.rounds
    for table_name in args.tables:
        args.rounds = requested_rounds or ROUNDS.get(table_name, DEFAULT_ROUNDS)
        start_time = time.perf_counter()
        with ExitStack() as exit_stack:
            print_table(TABLES[table_name](benchmark := Benchmark(args, exit_stack)))
        print_repeatability(benchmark.ratio_differences)
        print(f"The table {table_name} took {time.perf_counter() - start_time:.0f} s.", file=sys.stderr)


if __name__ == "__main__":
    main()
