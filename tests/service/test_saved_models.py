"""An export as a folder, which is what the library saves, and as a zip of that."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from tests.conftest import SMALL_SUBJECT, TINY
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.model_export import CHECKSUMS, MANIFEST, ExportedModel, seal_export
from voxelsight_data.io.model_import import open_export


@pytest.fixture(scope="module")
def exported(service, tmp_path_factory):
    """The tar of a model that has a dependency."""
    client, file = service.client, tmp_path_factory.mktemp("export") / "model.tar"
    dataset = client.wait(client.submit("simulate", options=SMALL_SUBJECT))
    options = TINY | {"decoder.model": "ridge"}
    result = client.result(client.experiment(dataset, methods=["hsgan"], options=options))
    client.export_model(result.models["hsgan"], file)
    return file


@pytest.fixture
def folder(exported, tmp_path):
    with tarfile.open(exported) as archive:
        archive.extractall(tmp_path / "my model", filter=lambda info, _: info.replace(mtime=None))
    (tmp_path / "my model/.DS_Store").write_bytes(b"\0")
    return tmp_path / "my model"


def forms(folder):
    """The folder, a zip of what is in it, and a zip of the folder itself."""
    inside = shutil.make_archive(folder.with_name("inside"), "zip", folder)
    around = shutil.make_archive(folder.with_name("around"), "zip", folder.parent, folder.name)
    return [folder, Path(inside), Path(around)]


def contents(model):
    return {path.name: path.read_bytes() for path in model.path.glob("*.safetensors")}


def test_every_form_gives_the_same_model(service, exported, folder, tmp_path):
    client = service.client

    def files_of(job):
        names = client.request("GET", f"/v1/models/{job.id}/files")
        return {name: client.read(job, name) for name in names}

    first, opened = client.import_model(exported), open_export(exported, tmp_path)
    assert (opened.kind, opened.dependency("generator").kind) == (
        "train-decoder",
        "train-generator",
    )
    assert contents(opened) and contents(opened.dependency("generator"))
    for form in forms(folder):
        job, model = client.import_model(form), open_export(form, tmp_path)
        assert (job.summary, files_of(job)) == (first.summary, files_of(first))
        assert (model.summary, contents(model)) == (opened.summary, contents(opened))
        assert contents(model.dependency("generator")) == contents(opened.dependency("generator"))
    printed = service.command("models", "import", folder).stdout.strip()
    assert printed == client.import_model(folder).id


def cut_short(folder):
    path = next(folder.glob("parts/generator/0/*.safetensors"))
    path.write_bytes(path.read_bytes()[:-1])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (cut_short, "parts/generator/0/.* does not match its checksum"),
        (lambda folder: shutil.rmtree(folder / "parts"), "parts/generator/0/.* is missing"),
        (lambda folder: (folder / CHECKSUMS).unlink(), "checksums are missing"),
        (lambda folder: (folder / "notes.txt").touch(), "notes.txt is not among its checksums"),
        (lambda folder: (folder / MANIFEST).unlink(), "not an? (exported|saved) model"),
    ],
)
def test_a_damaged_one_is_refused_in_every_form(service, folder, tmp_path, spoil, cause):
    spoil(folder)
    for form in forms(folder):
        with pytest.raises(InputError, match=cause):
            service.client.import_model(form)
        with pytest.raises(InputError, match=cause):
            open_export(form, tmp_path)


def test_a_sealed_folder_opens_unless_a_newer_release_made_it(folder, tmp_path):
    (folder / ".DS_Store").unlink()
    manifest = json.loads((folder / MANIFEST).read_text())
    del manifest["format"]
    seal_export(folder, ExportedModel(**manifest | {"name": "renamed"}))
    assert open_export(folder, tmp_path).name == "renamed"
    manifest["parts"]["generator"][0]["summary"] = {"format": 99}
    seal_export(folder, ExportedModel(**manifest))
    with pytest.raises(InputError, match="newer Voxelsight"):
        open_export(folder, tmp_path)
