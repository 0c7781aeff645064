"""The Python client."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx

from voxelsight.http import downloads, folders, time_series, uploads
from voxelsight.http.connection import Busy, Connection
from voxelsight.http.folders import FIRST_LOOK
from voxelsight.http.progress import Notices, job_bars, transfer_bar
from voxelsight.http.results import Comparison, Result
from voxelsight.http.uploads import Data
from voxelsight.paths import as_list, means_time_series, with_folders
from voxelsight.planning.catalogue.steps import MODEL_IMPORTS, STEPS, STUDIES
from voxelsight.schemas.errors import InputError, JobFailed, VoxelsightError
from voxelsight.schemas.model_export import MANIFEST
from voxelsight.schemas.resources import UNFINISHED, DefaultPreset, Event, Job, Worker

Ref = Job | str  # a job, its id or its name
Refs = Ref | Sequence[Ref]


def _id(ref: Ref) -> str:
    return ref.id if isinstance(ref, Job) else ref


def route(collection: str, ref: Ref, rest: str = "") -> str:
    """The path of one item, with its name quoted, and then `rest`."""
    if not _id(ref):
        raise InputError("The id or name is empty.")
    segment = quote(_id(ref), safe="")
    if segment in (".", ".."):  # which would be taken for a step along the path
        segment = segment.replace(".", "%2E")
    return f"/v1/{collection}/{segment}{quote(rest)}"


class Client:
    """Talks to `url`, or to VOXELSIGHT_URL, or else to the local service, which it starts."""

    def __init__(
        self, url: str | None = None, token: str | None = None, progress: bool = True
    ) -> None:
        self.connection, self.progress = Connection(url, token), progress
        self._notices = Notices()

    def request(self, method: str, path: str, **arguments: Any) -> Any:
        """Any route's JSON. The arguments are httpx's."""
        response = self.connection.request(method, path, **arguments)
        return response.json() if response.content else None

    def items(self, collection: str, **filters: str | None) -> Iterator[dict[str, Any]]:
        """Everything in `jobs`, `datasets`, `models` and so on, newest first."""
        cursor = None
        while True:
            page = self.request(
                "GET",
                f"/v1/{collection}",
                params={k: v for k, v in (filters | {"cursor": cursor}).items() if v},
            )
            yield from page["items"]
            if not (cursor := page["next"]):
                return

    def upload(self, data: Data, role: str = "data", folder: str = "") -> str:
        """A path, a folder, an array or a table. Returns the file's id."""
        with (
            uploads.as_file(data, role) as path,
            transfer_bar(path.name, path.stat().st_size, self.progress) as bar,
        ):
            return uploads.upload(self.connection, path, bar, folder)

    def _upload_all(self, data: Data, role: str) -> list[str]:
        placed = with_folders(as_list(data))
        return [self.upload(item, role, folder) for item, folder in placed]

    def _workers(self, start: bool = True) -> list[Worker]:
        return [Worker(**worker) for worker in self.request("GET", "/v1/workers", start=start)]

    def explain_preset(self, asked: str | None = None) -> str | None:
        """The preset to submit. Says why, if the server chose it, and warns of unused cards.

        With no progress shown, it says nothing and leaves the choice to the server.
        """
        if not self.progress:
            return asked
        if asked is None:
            default = DefaultPreset(**self.request("GET", "/v1/preset"))
            self._notices.explain(default)
            asked = default.preset
        self._notices.preset = asked
        self._notices.warn_of(self._workers())
        return asked

    def submit(
        self,
        kind: str,
        inputs: Mapping[str, Refs] | None = None,
        options: Mapping[str, Any] | None = None,
        **more: Any,
    ) -> Job:
        """One step of the catalogue. `more` may give `name`, `seed`, `preset` and `selection`."""
        ids = {slot: [_id(ref) for ref in as_list(refs)] for slot, refs in (inputs or {}).items()}
        if (step := STEPS.get(kind)) and step.group and step.queue == "long":
            more["preset"] = self.explain_preset(more.get("preset"))
        return Job(
            **self.request(
                "POST",
                "/v1/jobs",
                json={"kind": kind, "inputs": ids, "options": dict(options or {}), **more},
            )
        )

    def job(self, ref: Ref) -> Job:
        """Its present state, and its summary once it has succeeded."""
        return Job(**self.request("GET", route("jobs", ref)))

    def cancel(self, ref: Ref) -> Job:
        """Stop it, and the steps before it that nothing else needs. Submitting it resumes it."""
        return Job(**self.request("POST", route("jobs", ref, "/cancel")))

    def events(self, ref: Ref) -> list[Event]:
        """Its states, progress and log lines so far."""
        text = self.connection.request(
            "GET", route("jobs", ref, "/events"), params={"follow": False}
        ).text
        return [
            Event(**json.loads(line[6:])) for line in text.split("\n") if line.startswith("data: ")
        ]

    def _steps(self, job: Job) -> list[Job]:
        """Those that `job` waits for. It warns if a CPU has taken one since their submission."""
        params = {"state": "running"} if job.kind in STUDIES else {}  # a study has thousands
        found = self.request("GET", route("jobs", job, "/steps"), start=False, params=params)
        steps = [Job(**step) for step in found]
        if running := {step.id for step in steps if step.state == "running"}:
            workers = self._workers(start=False)
            self._notices.warn_of([w for w in workers if w.job in running and "long" in w.queues])
        return steps

    def _poll(self, job: Job) -> Job:
        """The job once it has ended, or else after a while."""
        path, prefer = route("jobs", job), "wait=2" if self.progress else "wait=30"
        try:
            answer = self.connection.send("GET", path, start=False, headers={"Prefer": prefer})
        except (Busy, httpx.TransportError):  # the server holds too many requests, or is away
            time.sleep(1)
            answer = self.connection.request("GET", path, start=False)
        return Job(**answer.json())

    def wait(self, ref: Ref) -> Job:
        """The job once it has succeeded. It outlasts a restart of the server."""
        job = self.job(ref)
        with job_bars(self.progress and job.state in UNFINISHED) as show:
            while job.state in UNFINISHED:
                began = time.monotonic()
                job = self._poll(job)
                if self.progress:
                    show(self._steps(job))
                if job.state in UNFINISHED:
                    time.sleep(max(0, began + 0.2 - time.monotonic()))
        if job.state != "succeeded":
            message = (
                job.error.message
                if job.error
                else f"{job.id} was cancelled. Submitting it again resumes it."
            )
            raise InputError(message) if job.error and job.error.bad_input else JobFailed(message)
        return job

    def dataset(
        self,
        responses: Data,
        images: Data = None,
        trials: Data = None,
        mask: Data = None,
        rois: Mapping[str, Data] | None = None,
        name: str | None = None,
        **options: Any,
    ) -> Job:
        """Import one subject's files or arrays. `options` are those of `import-dataset`.

        A BIDS folder, or runs with their `tr` or `confounds`, first go through `betas`, and take
        its keywords too. A folder that `betas` wrote stands for its betas and its table.
        """
        if means_time_series(responses, options):
            return time_series.import_runs(
                self, responses, images, trials, mask, rois or {}, name, options
            )
        if saved := time_series.saved_estimate(responses):
            responses, trials = saved[0], saved[1] if trials is None else trials
        given = {
            "responses": responses,
            "images": images,
            "trials": trials,
            "mask": mask,
            "rois": list((rois or {}).values()),
        }
        inputs = {
            "files" if role == "responses" else role: self._upload_all(data, role)
            for role, data in given.items()
        }
        return self.wait(
            self.submit(
                "import-dataset", inputs, {"roi_names": list(rois or {}), **options}, name=name
            )
        )

    def betas(
        self,
        runs: Data,
        trials: Data = None,
        mask: Data = None,
        name: str | None = None,
        **options: Any,
    ) -> Job:
        """Estimate a response for each trial, from a BIDS folder or from the runs' own files.

        `options` are `derivatives`, `confounds` and those of `estimate-responses`.
        """
        return time_series.estimate(self, runs, trials, mask, name, options)

    def image_set(self, images: Data, name: str | None = None, **options: Any) -> Job:
        """Import extra images: a folder, an archive, or (images, height, width[, 3])."""
        return self.wait(
            self.submit(
                "import-images",
                {"files": self._upload_all(images, "images")},
                options,
                name=name,
            )
        )

    def generator(
        self,
        image_sets: Refs,
        datasets: Refs = (),
        options: Mapping[str, Any] | None = None,
        **more: Any,
    ) -> Job:
        """Submit one to share. It leaves out copies of the stimuli of all of `datasets`."""
        inputs = {"images": image_sets, "dataset": datasets}
        return self.submit("train-generator", inputs, options, **more)

    def _recipe(self, collection: str, image_sets: Refs, settings: dict[str, Any]) -> Job:
        generator = settings.get("generator")
        settled = {
            "preset": self.explain_preset(settings.get("preset")),
            "image_sets": list(map(_id, as_list(image_sets))),
            "generator": generator and _id(generator),
        }
        return Job(**self.request("POST", f"/v1/{collection}", json=settings | settled))

    def experiment(self, dataset: Ref, image_sets: Refs = (), **settings: Any) -> Job:
        """Submit one, with any of `methods`, `preset`, `options`, `generator`, `seed`, `name`."""
        return self._recipe("experiments", image_sets, settings | {"dataset": _id(dataset)})

    def study(self, subjects: Mapping[str, Ref], image_sets: Refs = (), **settings: Any) -> Job:
        """Submit one. It is as `experiment`, with `seeds`, `sweep`, `variants` and `folds`."""
        ids = {label: _id(dataset) for label, dataset in subjects.items()}
        return self._recipe("studies", image_sets, settings | {"subjects": ids})

    def result(self, ref: Ref) -> Result:
        """Wait for an experiment, and open its report."""
        return Result(self, self.wait(ref))

    def comparison(self, ref: Ref) -> Comparison:
        """Wait for a study, and open its table."""
        return Comparison(self, self.wait(ref))

    def run(
        self,
        responses: Data,
        images: Data = None,
        trials: Data = None,
        extra_images: Data = None,
        **settings: Any,
    ) -> Result:
        """From data to a result. For masks and import options, see `dataset` and `experiment`."""
        which = settings.keys() & {"subject", "task", "space", "derivatives"}
        of_folder = {name: settings.pop(name) for name in which}
        dataset = self.dataset(responses, images, trials, **of_folder)
        return self.result(
            self.experiment(
                dataset, [self.image_set(data) for data in as_list(extra_images)], **settings
            )
        )

    def reconstruct(
        self,
        model: Ref,
        responses: Data,
        repeats: str = "average",
        name: str | None = None,
        **data: Any,
    ) -> Result:
        """New trials through a stored model. `data` is as for `dataset`."""
        stored = Job(**self.request("GET", route("models", model)))
        summary = stored.summary or {}
        about = summary["summary"] if stored.kind in MODEL_IMPORTS else summary
        # For runs, `space` is one of fMRIPrep's, and their headers leave nothing in doubt.
        expected = {} if means_time_series(responses, data) else {"space": about.get("space")}
        dataset = self.dataset(responses, new_trials=True, **expected | data)
        pictures = self.submit(
            "reconstruct", {"dataset": dataset, "model": stored}, {"repeats": repeats}
        )
        return self.result(
            self.submit(
                "report", {"dataset": dataset, "reconstructions": self.wait(pictures)}, name=name
            )
        )

    def read(self, job: Job, path: str) -> bytes:
        """One of the files that a job made."""
        return downloads.read(self.connection, route(f"{job.makes}s", job, f"/files/{path}"))

    def download(self, ref: Ref, folder: str | Path) -> Path:
        """Everything that a job made. It replaces the last of its kind, never your own files."""
        job = self.job(ref)
        self._save(job, Path(folder).expanduser(), job.makes)
        return Path(folder).expanduser()

    def download_first_look(self, ref: Ref, folder: str | Path) -> Path:
        """An early report, into a folder within `folder` that the final report will remove."""
        self._save(self.job(ref), Path(folder).expanduser(), FIRST_LOOK, f"{FIRST_LOOK}/")
        return Path(folder).expanduser() / FIRST_LOOK

    def _save(self, job: Job, folder: Path, kind: str, prefix: str = "") -> None:
        if job.state != "succeeded":
            raise VoxelsightError(f"{job.id} has made nothing: it is {job.state}.")
        paths = self.request("GET", route(f"{job.makes}s", job, "/files"))
        routes = {prefix + path: route(f"{job.makes}s", job, f"/files/{path}") for path in paths}
        remedy = f"Choose another folder: voxelsight jobs download {job.id} --out DIR"
        folders.save(self.connection, routes, folder, kind, remedy)

    def export_model(self, model: Ref, file: str | Path) -> None:
        """The model and its parts as one file, for `import_model` elsewhere."""
        target = Path(file).expanduser()
        downloads.fetch_export(self.connection, route("models", model, "/export"), target)

    def import_model(self, file: str | Path, name: str | None = None) -> Job:
        """What `export_model` wrote, or a folder that the library saved, or a zip of that."""
        path = Path(file).expanduser()
        if path.is_dir() and not (path / MANIFEST).is_file():  # then none of it leaves the machine
            raise InputError(
                f"The folder {path} is not a saved model: it has no {MANIFEST}.\n"
                "Give the folder that a model's `save` wrote."
            )
        return self.wait(self.submit("import-model", {"file": self.upload(file)}, name=name))

    def delete(self, ref: Ref, cascade: bool = False) -> None:
        """A job and what it made, for good. `cascade` takes whatever needs it too."""
        # By its id: were the request repeated, a name could stand for something else by then.
        self.request("DELETE", route("jobs", self.job(ref)), params={"cascade": cascade})
