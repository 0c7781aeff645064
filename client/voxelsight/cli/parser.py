"""The command line's grammar."""

import argparse
from collections.abc import Callable, Container
from pathlib import Path
from typing import Any

from voxelsight import __version__
from voxelsight.planning.catalogue.priors import PRIORS

COLLECTIONS = ("datasets", "image-sets", "estimates", "models", "results", "files")


class Parser(argparse.ArgumentParser):
    """Adds its `late_flags` only once its command is chosen, since the schemas load slowly."""

    late_flags: Callable[["Parser"], None] | None = None

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self.late_flags:
            self.late_flags(self)
            self.late_flags = None
        return super().parse_known_args(args, namespace)


def _command(commands: Any, name: str, handler: str, about: str, **defaults: Any) -> Parser:
    parser: Parser = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
    parser.set_defaults(handler=handler, **defaults)
    parser.add_argument("--json", action="store_true", help="print the answer as JSON")
    return parser


def _group(commands: Any, name: str, about: str) -> Any:
    return commands.add_parser(name, help=about, description=about).add_subparsers(
        required=True, metavar="ACTION"
    )


def _run_flags(parser: Parser, skip: Container[str] = ()) -> None:
    from voxelsight.cli.flags import add_flags
    from voxelsight.schemas.estimate_options import EstimateOptions

    group = parser.add_argument_group("time series")
    group.add_argument(
        "--derivatives", metavar="FOLDER", help="fMRIPrep's output. Default: derivatives/fmriprep"
    )
    group.add_argument(
        "--confounds", action="append", metavar="FILE", help="one for each run, or a folder of them"
    )
    add_flags(group, EstimateOptions, skip)


def _import_flags(parser: Parser) -> None:
    from voxelsight.cli.flags import add_flags, flag_names
    from voxelsight.schemas.data_options import ImportOptions

    _run_flags(parser, skip=flag_names(ImportOptions))
    add_flags(parser.add_argument_group("how the data is read"), ImportOptions)


def _data_flags(parser: Parser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="the responses, one for each trial; or a BIDS folder",
    )
    add = parser.add_argument_group("data").add_argument
    add(
        "--images",
        action="append",
        metavar="PATH",
        help="the stimuli: a folder, an archive, a folder of archives, or an array",
    )
    add(
        "--trials",
        action="append",
        metavar="TABLE",
        help="a row for each trial, or a folder of BIDS event files",
    )
    add("--mask", metavar="FILE", help="use only these voxels")
    add(
        "--roi",
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="a region's mask, or an atlas",
    )
    parser.late_flags = _import_flags


def _experiment_flags(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "--method",
        action="append",
        default=[],
        metavar="NAME",
        help="such as ridge, inversion, hsgan, bvrm or hybrid; default: all",
    )
    add("--preset", choices=["quick", "standard", "paper"], help="default: the server's")
    add("--prior", metavar="NAME", help=f"what GAN-BVRM searches: {', '.join(PRIORS)}")
    add(
        "--set",
        action="append",
        default=[],
        metavar="OPTION=VALUE",
        help="see `voxelsight options`",
    )
    add("--options", type=Path, metavar="FILE.toml", help="options from a file")
    add("--name", help="a name to find the result by")
    ending = parser.add_mutually_exclusive_group().add_argument
    ending("--out", type=Path, metavar="DIR", help="default: a new folder named after the result")
    ending("--detach", action="store_true", help="wait for the imports, then print an id")
    ending(
        "--dry-run", action="store_true", help="import, then list the steps without running them"
    )


def _science_commands(commands: Any) -> None:
    _experiment_flags(
        _command(commands, "demo", "experiments:demo", "reconstruct from a simulated subject")
    )
    run = _command(
        commands, "run", "experiments:run", "train, reconstruct the test trials, and report"
    )
    _data_flags(run)
    _experiment_flags(run)
    run.add_argument(
        "--extra-images",
        action="append",
        default=[],
        metavar="PATH",
        help="images without responses",
    )
    run.add_argument("--generator", metavar="MODEL", help="use this trained generator")
    run.add_argument("--seed", type=int, default=0)
    study = _command(commands, "study", "study:study", "compare subjects, folds and options")
    study.add_argument("file", type=Path, metavar="FILE.toml")
    _experiment_flags(study)
    inspect = _command(
        commands, "inspect", "experiments:inspect", "show how your files are understood"
    )
    _data_flags(inspect)
    inspect.add_argument("--name", help="a name to find the dataset by")
    inspect.add_argument(
        "--preview", type=Path, metavar="FILE.png", help="save the contact sheet here"
    )
    inspect.add_argument(
        "--delay-map", type=Path, metavar="FILE.png", help="save the responses' delays here"
    )
    inspect.add_argument(
        "--export", type=Path, metavar="FILE.npz", help="save the dataset as it was understood"
    )
    reconstruct = _command(
        commands, "reconstruct", "experiments:reconstruct", "put new trials through a stored model"
    )
    reconstruct.add_argument("model", metavar="MODEL")
    reconstruct.add_argument("--repeats", choices=["average", "single"], default="average")
    evaluate = _command(
        commands, "evaluate", "experiments:evaluate", "score reconstructions made elsewhere"
    )
    evaluate.add_argument(
        "pictures", metavar="PICTURES", help="images named after their test stimuli"
    )
    evaluate.add_argument("--metrics", default="", help="further metrics, with commas between")
    for parser in (reconstruct, evaluate):
        _data_flags(parser)
        parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    _command(commands, "options", "service:options", "list every option that --set takes")


def _time_series_commands(commands: Any) -> None:
    betas = _command(
        commands, "betas", "time_series:betas", "estimate a response for each trial from runs"
    )
    add = betas.add_argument
    add("files", nargs="+", metavar="RUN", help="a BIDS folder, or the preprocessed runs")
    add(
        "--trials",
        action="append",
        metavar="EVENTS",
        help="each run's events, a folder of them, or one table with a column run",
    )
    add("--mask", metavar="FILE", help="the voxels to estimate. Default: the brain's")
    add("--name", help="a name to find the estimate by")
    add("--out", type=Path, required=True, metavar="DIR")
    betas.late_flags = _run_flags
    add = _command(
        commands, "simulate", "time_series:simulate", "scan a simulated subject into a BIDS folder"
    ).add_argument
    add("folder", type=Path, metavar="FOLDER")
    add(
        "--set",
        action="append",
        default=[],
        metavar="OPTION=VALUE",
        help="such as train_stimuli, test_stimuli, test_repeats, voxels or signal",
    )
    add("--seed", type=int, default=0)
    add("--no-signal", action="store_true", help="nothing in the brain responds")


def _collection_commands(commands: Any, collection: str, about: str) -> Any:
    actions = _group(commands, collection, about)

    def action(name: str, about: str) -> Parser:
        parser = _command(actions, name, f"resources:{name}_one", about, collection=collection)
        parser.add_argument("ref", metavar="ID", help="an id, or a name")
        return parser

    listing = _command(
        actions, "list", "resources:list_all", "the newest first", collection=collection, state=None
    )
    listing.add_argument("--limit", type=int, default=50)
    action("show", "its details")
    action("download", "save its files").add_argument(
        "--out", type=Path, required=True, metavar="DIR"
    )
    action("delete", "remove it for good").add_argument(
        "--cascade", action="store_true", help="and all that needs it"
    )
    if collection == "jobs":
        listing.add_argument("--state")
        action("wait", "follow it until it ends")
        action("logs", "its events, and its steps'")
        action("cancel", "stop it; submitting it again resumes it")
        submit = _command(actions, "submit", "resources:submit", "submit one step of the catalogue")
        submit.add_argument("kind", metavar="KIND")
        submit.add_argument("--input", action="append", default=[], metavar="SLOT=ID")
        submit.add_argument("--set", action="append", default=[], metavar="OPTION=VALUE")
    if collection == "models":
        action("export", "save it and its parts as one file").add_argument(
            "--out", type=Path, required=True, metavar="FILE"
        )
        _command(
            actions, "import", "resources:import_model", "take in an exported model"
        ).add_argument("file", metavar="FILE")
    if collection == "files":
        _command(actions, "upload", "resources:upload", "upload a file or a folder").add_argument(
            "file", metavar="PATH"
        )


def _service_commands(commands: Any) -> None:
    serve = _command(commands, "serve", "service:serve", "run the API and its workers")
    serve.add_argument("--host", default="127.0.0.1")
    serve.add_argument("--port", type=int, default=8000)
    serve.add_argument(
        "--workers", type=int, help="default: one for each GPU; 0 starts the API alone"
    )
    _command(
        commands,
        "stop",
        "service:stop",
        "stop the local service; its jobs resume at the next start",
    )
    worker = _command(commands, "worker", "service:worker", "run one worker")
    worker.add_argument(
        "--queue", action="append", default=[], choices=["short", "long"], help="default: both"
    )
    worker.add_argument("--exit-when-idle", action="store_true")
    _command(
        commands, "migrate", "service:migrate", "bring the database up to date, as any start does"
    )
    _command(commands, "workers", "resources:workers", "list the live workers")
    doctor = _command(
        commands,
        "doctor",
        "service:doctor",
        "check this machine's GPU, weights, database, broker and disk",
    )
    doctor.add_argument(
        "--verify",
        action="store_true",
        help="also read every stored file, and compare it with its checksum",
    )
    doctor.add_argument(
        "--thorough",
        action="store_true",
        help="also run every method and fast path on the device, which takes a few minutes",
    )
    weights = _group(commands, "weights", "pretrained weights on this machine")
    _command(weights, "list", "service:weights", "which are present", action="list", names=[])
    _command(weights, "pull", "service:weights", "download them", action="pull").add_argument(
        "names", nargs="*", metavar="NAME"
    )
    _command(weights, "add", "service:weights", "add NAME from FILE", action="add").add_argument(
        "names", nargs=2, metavar="NAME FILE"
    )


def _access_commands(commands: Any) -> None:
    tokens = _group(commands, "tokens", "this project's tokens")
    _command(
        tokens,
        "list",
        "resources:list_all",
        "the newest first",
        collection="tokens",
        limit=None,
        state=None,
    )
    create = _command(tokens, "create", "resources:create_token", "make one, and print it once")
    create.add_argument("name", metavar="NAME")
    create.add_argument("--scope", choices=["read", "write", "admin"], default="write")
    _command(
        tokens, "revoke", "resources:delete_one", "end one", collection="tokens", cascade=False
    ).add_argument("ref", metavar="ID")
    projects = _group(commands, "projects", "separate spaces on one server")
    _command(
        projects, "create", "resources:create_project", "make one, and print its admin token"
    ).add_argument("name", metavar="NAME")


def make_parser() -> Parser:
    parser = Parser(
        prog="voxelsight", description="Reconstruct the images a person saw from their fMRI."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _science_commands(commands)
    _time_series_commands(commands)
    _collection_commands(commands, "jobs", "follow, cancel and download jobs")
    for collection in COLLECTIONS:
        _collection_commands(commands, collection, f"list, show, download and delete {collection}")
    _service_commands(commands)
    _access_commands(commands)
    return parser
