"""`voxelsight study`: from a TOML file to a request."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from voxelsight.cli import values
from voxelsight.cli.experiments import launch, make_recipe
from voxelsight.http.client import Client
from voxelsight.planning.presets import flatten, validate
from voxelsight.planning.studies import check_size
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.resources import StudyRequest


def _source(client: Client, entry: Any, folder: Path, images: bool) -> str:
    """A study's subject or image set: a stored one, a simulated or drawn one, or files."""

    def located(paths: Any) -> Any:
        if isinstance(paths, dict):
            return {name: located(path) for name, path in paths.items()}
        return (
            [located(path) for path in paths]
            if isinstance(paths, list)
            else folder / Path(paths).expanduser()
        )

    match entry:
        case {"id": str(ref)}:
            return ref
        case {"draw": dict(options)} if images:
            return client.wait(client.submit("draw-images", options=options)).id
        case str() if images:
            return client.image_set(located(entry)).id
        case {"simulate": dict(options)} if not images:
            inputs = (
                {"images": client.image_set(located(entry["images"]))} if "images" in entry else {}
            )
            return client.wait(client.submit("simulate", inputs, options)).id
        case {"files": files, **rest} if not images:
            paths = {
                name: located(value)
                for name, value in rest.items()
                if name in ("images", "trials", "mask", "rois", "derivatives", "confounds")
            }
            flags: dict[Any, Any] = rest | paths
            return client.dataset(located(files), **flags).id
    wanted = "a path, `draw` or `id`" if images else "a table with `files`, `simulate` or `id`"
    raise InputError(f"{entry} must be {wanted}.")


def study(arguments: Namespace) -> None:
    """Import the file's subjects and images, and submit its study."""
    client, content, folder = Client(), values.read_toml(arguments.file), arguments.file.parent
    subjects, extra = content.pop("subjects", None), content.pop("extra_images", [])
    if not isinstance(subjects, dict):
        raise InputError(f"{arguments.file} names no subjects. Add a table such as [subjects.S1].")
    content["sweep"] = flatten(content.get("sweep", {}))
    check_size(validate(StudyRequest, content | {"subjects": dict.fromkeys(subjects, "to come")}))
    recipe = make_recipe(arguments, content)
    recipe["subjects"] = {
        label: _source(client, entry, folder, False) for label, entry in subjects.items()
    }
    recipe["image_sets"] = [
        _source(client, entry, folder, True)
        for entry in (extra if isinstance(extra, list) else [extra])
    ]
    launch(client, "studies", recipe, arguments)
