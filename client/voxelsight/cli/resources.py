"""Commands on what the server holds."""

from argparse import Namespace
from itertools import islice
from typing import Any

from voxelsight.cli import display, values
from voxelsight.cli.experiments import follow
from voxelsight.http import folders
from voxelsight.http.client import Client, route
from voxelsight.planning.catalogue.steps import CONCLUSIONS
from voxelsight.schemas.errors import JobFailed
from voxelsight.schemas.resources import Job, Worker
from voxelsight.schemas.summaries.data import DatasetSummary

COLUMNS = {
    "files": ("id", "name", "size", "created"),
    "tokens": ("id", "name", "scope", "created"),
    "jobs": ("id", "kind", "name", "state", "message"),
    **dict.fromkeys(("models", "results"), ("id", "kind", "name", "dataset", "created")),
}


def _get(client: Client, arguments: Namespace) -> Any:
    return client.request("GET", route(arguments.collection, arguments.ref))


def _show(arguments: Namespace, item: dict[str, Any]) -> None:
    lines = display.table(
        [
            (name, value)
            for name, value in item.items()
            if value not in (None, "") and name not in ("summary", "error")
        ]
    )
    if item.get("summary") and item["makes"] == "dataset":
        lines += ["", *display.dataset_lines(DatasetSummary(**item["summary"]))]
    if item.get("summary") and item["kind"] in CONCLUSIONS:
        lines += ["", *display.report_lines(item["summary"])]
    display.answer(arguments, item, lines)


def _state(arguments: Namespace, job: Job) -> None:
    display.answer(arguments, job.model_dump(mode="json"), [f"{job.id} {job.state}"])


def list_all(arguments: Namespace) -> None:
    """Print a collection as a table, newest first."""
    items = list(
        islice(Client().items(arguments.collection, state=arguments.state), arguments.limit)
    )
    columns = COLUMNS.get(arguments.collection, ("id", "kind", "name", "created"))
    shown = [
        item | {"dataset": ",".join(item.get("inputs", {}).get("dataset", []))} for item in items
    ]
    rows = [[str(item[column]).partition("\n")[0][:70] for column in columns] for item in shown]
    display.answer(
        arguments,
        items,
        display.table([columns, *rows]) if rows else [f"No {arguments.collection} yet."],
    )


def show_one(arguments: Namespace) -> None:
    """Print an item's fields, and a dataset's or a report's summary."""
    _show(arguments, _get(Client(), arguments))


def download_one(arguments: Namespace) -> None:
    """Save an uploaded file, or all that a job made, in `--out`."""
    client = Client()
    item = _get(client, arguments)
    if arguments.collection == "files":
        name = item["name"].replace("\\", "/").rpartition("/")[2]
        if name in ("", ".", "..") or name.startswith(folders.OURS) or len(name.encode()) > 255:
            name = item["id"]
        routes = {name: route("files", item["id"], "/content")}
        folders.save(
            client.connection, routes, arguments.out, folders.LOOSE, "Choose another folder."
        )
    else:
        client.download(item["id"], arguments.out)
    display.answer(arguments, {"folder": str(arguments.out)}, [str(arguments.out)])


def delete_one(arguments: Namespace) -> None:
    """Remove an item, and with `--cascade` whatever needs it."""
    client = Client()  # by id: were the request repeated, a name could stand for something else
    found = route(arguments.collection, _get(client, arguments)["id"])
    client.request("DELETE", found, params={"cascade": arguments.cascade})
    display.answer(arguments, {"removed": arguments.ref}, [f"Removed {arguments.ref}."])


def wait_one(arguments: Namespace) -> None:
    """Follow a job to its end. A study with failed experiments counts as a failure."""
    client = Client()
    job = follow(client, client.job(arguments.ref))
    _state(arguments, job)
    if shortfall := job.shortfall():
        raise JobFailed(shortfall)


def cancel_one(arguments: Namespace) -> None:
    """Stop a job, and print its state."""
    _state(arguments, Client().cancel(arguments.ref))


def logs_one(arguments: Namespace) -> None:
    """Print the events of a job and of the steps before it, in the order of time."""
    client = Client()
    steps = client.request("GET", route("jobs", arguments.ref, "/steps"))
    events = sorted(
        (
            (event, step)
            for step in steps
            for event in client.events(step["id"])
            if event.type != "sample"
        ),
        key=lambda pair: pair[0].time,
    )
    lines = []
    for event, step in events:
        data = event.data
        words = [
            data.get("state"),
            data.get("message"),
            data.get("text"),
            *(
                f"{name} {value:.4g}"
                for name, value in data.get("values", {}).items()
                if value is not None
            ),
        ]
        lines.append(
            f"{event.time.astimezone():%F %T} {step['kind']}: {', '.join(filter(None, words))}"
        )
    display.answer(
        arguments,
        [event.model_dump(mode="json") | {"job": step["id"]} for event, step in events],
        lines,
    )


def submit(arguments: Namespace) -> None:
    """Submit one step of the catalogue, and print its id."""
    inputs: dict[str, list[str]] = {}
    for slot, ref in values.pairs(arguments.input, "--input"):
        inputs.setdefault(slot, []).append(ref)
    job = Client().submit(arguments.kind, inputs, values.typed(arguments.set))
    display.answer(arguments, job.model_dump(mode="json"), [job.id])


def upload(arguments: Namespace) -> None:
    """Send a file or a folder, and print its id."""
    file = Client().upload(arguments.file)
    display.answer(arguments, {"id": file}, [file])


def export_one(arguments: Namespace) -> None:
    """Save a model and its dependencies as the one file `--out`."""
    Client().export_model(arguments.ref, arguments.out)
    display.answer(arguments, {"file": str(arguments.out)}, [str(arguments.out)])


def import_model(arguments: Namespace) -> None:
    """Take in an export, or a folder that the library saved, and print the model's id."""
    job = Client().import_model(arguments.file)
    display.answer(arguments, job.model_dump(mode="json"), [job.id])


def workers(arguments: Namespace) -> None:
    """Print each live worker's device and job, and why any card goes unused."""
    found = Client().request("GET", "/v1/workers")
    reports = [Worker(**worker) for worker in found]
    rows = [
        (w.id, w.device, ",".join(w.queues), w.job or ("busy" if w.busy else "idle"))
        for w in reports
    ]
    problems = [f"{w.id}: {w.problem}" for w in reports if w.problem]
    lines = display.table([("id", "device", "queues", "job"), *rows])
    display.answer(arguments, found, lines + problems)


def create_token(arguments: Namespace) -> None:
    """Print a new token's secret."""
    token = Client().request(
        "POST", "/v1/tokens", json={"name": arguments.name, "scope": arguments.scope}
    )
    display.answer(arguments, token, [token["secret"]])


def create_project(arguments: Namespace) -> None:
    """Print the secret of a new project's admin token."""
    token = Client().request("POST", "/v1/projects", json={"name": arguments.name})
    display.answer(arguments, token, [token["secret"]])
