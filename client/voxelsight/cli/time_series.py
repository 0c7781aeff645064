"""Commands that take or make runs."""

import subprocess
from argparse import Namespace

from voxelsight import home
from voxelsight.cli import display, values
from voxelsight.cli.experiments import check_out, naming_flags
from voxelsight.http.client import Client
from voxelsight.planning.presets import validate
from voxelsight.schemas.data_options import SimulateOptions
from voxelsight.schemas.errors import InputError, VoxelsightError
from voxelsight.schemas.summaries.data import EstimateSummary


@naming_flags
def betas(arguments: Namespace) -> None:
    check_out(arguments)
    client = Client()
    job = client.betas(
        arguments.files,
        arguments.trials,
        arguments.mask,
        arguments.name,
        **values.run_flags(arguments),
    )
    folder = client.download(job, arguments.out)
    summary = EstimateSummary(**job.summary or {})
    saved = [
        ("Responses", ", ".join(str(folder / name) for name in summary.betas)),
        ("Their trials", str(folder / "trials.tsv")),
        ("Maps", str(folder / "quality")),
    ]
    lines = [job.id, *display.estimate_lines(summary, saved)]
    display.answer(arguments, job.model_dump(mode="json") | {"folder": str(folder)}, lines)


def simulate(arguments: Namespace) -> None:
    folder, options = arguments.folder, validate(SimulateOptions, values.typed(arguments.set))
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder. Name a new one.")
    if arguments.seed < 0:
        raise InputError("--seed must be 0 or more.")
    settings = [options.model_dump_json(), str(arguments.seed), str(not arguments.no_signal)]
    scan = home.server_command("voxelsight_data.simulation.practice", str(folder), *settings)
    if subprocess.run(scan, check=False).returncode:
        raise VoxelsightError(f"The scan failed, and {folder} is incomplete.")
    lines = [f"Scanned a simulated subject into {folder}. No brain made these data."]
    display.answer(arguments, {"folder": str(folder)}, lines)
