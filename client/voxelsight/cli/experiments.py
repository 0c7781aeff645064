"""Commands that take data and give pictures."""

import base64
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any

from voxelsight.cli import display, values
from voxelsight.home import weights_file
from voxelsight.http.client import Client
from voxelsight.planning.presets import flatten, resolve_options
from voxelsight.schemas.errors import InputError, JobFailed
from voxelsight.schemas.resources import UNFINISHED, Job
from voxelsight.schemas.summaries.data import DatasetSummary

DEMO = {"generator.steps": 900}


def naming_flags(command: Callable[[Namespace], None]) -> Callable[[Namespace], None]:
    """For a command that takes as flags what the service's errors name as options."""

    @wraps(command)
    def wrapped(arguments: Namespace) -> None:
        try:
            command(arguments)
        except InputError as error:
            raise InputError(values.as_flags(str(error))) from error

    return wrapped


@contextmanager
def _leaving_it_to_run(job: Job) -> Iterator[None]:
    """An interrupt leaves the job running, and says how to get back to it."""
    try:
        yield
    except KeyboardInterrupt:
        print(
            f"\n{job.id} carries on in the background.\n"
            f"  follow it: voxelsight jobs wait {job.id}\n"
            f"  fetch it:  voxelsight jobs download {job.id} --out DIR\n"
            f"  stop it:   voxelsight jobs cancel {job.id}",
            file=sys.stderr,
        )
        sys.exit(130)


def follow(client: Client, job: Job) -> Job:
    """Wait for the job, which an interrupt leaves running."""
    with _leaving_it_to_run(job):
        return client.wait(job)


def _show_first_look(client: Client, report: str, out: Path) -> None:
    """The scores and pictures of the quick methods, while the others are still to come."""
    try:
        early = client.wait(report)
    except (InputError, JobFailed):
        return  # the final report needs this one, and so tells of its failure
    heading = "A first look, while the other methods go on:"
    display.remark([heading, *display.report_lines(early.summary or {})])
    try:
        where = f"Pictures so far: {client.download_first_look(early, out) / 'report.html'}"
    except InputError as error:
        where = f"Its pictures were not saved. {error}"
    display.remark([where])


def _deliver(client: Client, job: Job, arguments: Namespace) -> None:
    out = arguments.out or Path(job.id)
    if job.state in UNFINISHED and "first_look" in job.inputs:
        with _leaving_it_to_run(job):
            _show_first_look(client, job.inputs["first_look"][0], out)
    job = follow(client, job)
    folder = client.download(job, out)
    lines = [*display.report_lines(job.summary or {}), f"Report: {folder / 'report.html'}"]
    display.answer(arguments, job.model_dump(mode="json") | {"folder": str(folder)}, lines)
    if shortfall := job.shortfall():
        raise JobFailed(shortfall)


def check_out(arguments: Namespace) -> None:
    if arguments.out and arguments.out.exists() and not arguments.out.is_dir():
        raise InputError(f"--out {arguments.out} is a file. Name a folder.")


def make_recipe(arguments: Namespace, base: dict[str, Any]) -> dict[str, Any]:
    """`base` with the flags over it. Mistakes show now, not after an upload or a day's training."""
    flags = {"methods": arguments.method, "preset": arguments.preset, "name": arguments.name}
    given = values.overrides(arguments)
    inherited = flatten(base.get("options", {})).items()
    options = {
        name: value for name, value in inherited if name.rpartition(".")[2] not in given
    } | given
    resolve_options("standard", options, arguments.method or base.get("methods", []))
    check_out(arguments)
    return base | {name: value for name, value in flags.items() if value} | {"options": options}


def launch(client: Client, collection: str, body: dict[str, Any], arguments: Namespace) -> None:
    """Submit an experiment or a study, and then plan, detach or deliver as the flags say."""
    body = body | {"preset": client.explain_preset(body.get("preset"))}
    if arguments.dry_run:
        steps = client.request("POST", "/v1/plans", json=body)
        needed = sorted({name for step in steps for name in step["weights"]})
        missing = [
            name for name in needed if client.connection.url or not weights_file(name).exists()
        ]
        lines = display.table(
            [
                (step["kind"], f"reuses {step['reuses']}" if step["reuses"] else "will run")
                for step in steps
            ]
        )
        label = "Weights that the workers need" if client.connection.url else "Weights to download"
        return display.answer(
            arguments,
            {"steps": steps, "weights": missing},
            [*lines, f"{label}: {', '.join(missing) or 'none'}", *display.forecast_lines(steps)],
        )
    if collection == "experiments":  # planning a large study twice would take seconds
        display.remark(display.forecast_lines(client.request("POST", "/v1/plans", json=body)))
    job = Job(**client.request("POST", f"/v1/{collection}", json=body))
    if arguments.detach:
        return display.answer(arguments, job.model_dump(mode="json"), [job.id])
    return _deliver(client, job, arguments)


@naming_flags
def demo(arguments: Namespace) -> None:
    client, recipe = (
        Client(),
        make_recipe(arguments, {"preset": "quick", "options": DEMO, "name": "demo"}),
    )
    dataset = client.wait(client.submit("simulate", name="simulated subject"))
    shapes = client.wait(client.submit("draw-images", name="drawn shapes"))
    launch(
        client,
        "experiments",
        recipe | {"dataset": dataset.id, "image_sets": [shapes.id]},
        arguments,
    )


@naming_flags
def run(arguments: Namespace) -> None:
    client, recipe = (
        Client(),
        make_recipe(arguments, {"seed": arguments.seed, "generator": arguments.generator}),
    )
    dataset = client.dataset(**values.data_flags(arguments))
    for warning in (dataset.summary or {})["warnings"]:
        print(f"Warning: {values.as_flags(warning)}", file=sys.stderr)
    extra = [
        client.image_set(path, fit=arguments.fit or "crop").id for path in arguments.extra_images
    ]
    launch(client, "experiments", recipe | {"dataset": dataset.id, "image_sets": extra}, arguments)


def _check_export(arguments: Namespace) -> None:
    target, rois = arguments.export, values.data_flags(arguments)["rois"].values()
    if target.is_dir() or not target.parent.is_dir():
        raise InputError(f"--export {target} must name a file in a folder that exists.")
    given = [*arguments.files, *(arguments.images or []), *(arguments.trials or []), *rois]
    if target.resolve() in {Path(path).resolve() for path in [*given, arguments.mask] if path}:
        raise InputError(f"--export {target} is one of your files of data. Name another.")


@naming_flags
def inspect(arguments: Namespace) -> None:
    if arguments.export:
        _check_export(arguments)
    client = Client()
    dataset = client.dataset(name=arguments.name, **values.data_flags(arguments))
    if arguments.preview:
        arguments.preview.write_bytes(client.read(dataset, "preview.png"))
    where = arguments.preview or "add --preview FILE.png to see which image goes with which row"
    summary, more = dataset.summary or {}, [("Contact sheet", str(where))]
    understood = DatasetSummary(**summary)
    if understood.quality and arguments.delay_map:
        arguments.delay_map.write_bytes(base64.b64decode(understood.quality.delay_map))
        more.append(("Delay map", str(arguments.delay_map)))
    elif understood.quality:
        more.append(("Delay map", "add --delay-map FILE.png to see where responses peak when"))
    elif arguments.delay_map:
        more.append(("Delay map", "none, since these responses were not estimated from runs here"))
    if arguments.export:
        from voxelsight.http.dataset_export import export_dataset  # late, since it needs NumPy

        export_dataset(client, dataset, arguments.export)
        more.append(("Exported", str(arguments.export)))
    lines = [dataset.id, *display.dataset_lines(understood, more)]
    display.answer(arguments, summary | {"id": dataset.id}, lines)


@naming_flags
def reconstruct(arguments: Namespace) -> None:
    client = Client()
    _deliver(
        client,
        client.reconstruct(
            arguments.model, repeats=arguments.repeats, **values.data_flags(arguments)
        ).job,
        arguments,
    )


@naming_flags
def evaluate(arguments: Namespace) -> None:
    client = Client()
    dataset = client.dataset(**values.data_flags(arguments))
    pictures = client.image_set(arguments.pictures, fit=arguments.fit or "crop", image_size=256)
    size = min(256, max(32, -(-(pictures.summary or {})["image_size"] // 32) * 32))
    inputs = {
        "dataset": dataset,
        "reconstructions": client.wait(
            client.submit(
                "import-reconstructions", {"dataset": dataset, "images": pictures}, {"size": size}
            )
        ),
    }
    if (dataset.summary or {})["train_trials"]:
        inputs["floor"] = client.submit(
            "reconstruct",
            {
                "dataset": dataset,
                "model": client.submit("fit-ridge", {"dataset": dataset}, {"size": size}),
            },
        )
    _deliver(client, client.submit("report", inputs, {"metrics": arguments.metrics}), arguments)
