"""`python -m tests.stored.make_home FOLDER` makes a tiny home with one of everything in it.

Later releases run this from its own release's commit, so it may change with the code.
"""

import json
import sys
from pathlib import Path

import voxelsight
from benchmarks.servers import Service, until
from tests.conftest import SMALL_SUBJECT, TINY
from tests.service.conftest import ENDLESS, write_subject


def fill(service, folder):
    client = service.client
    simulated = client.wait(client.submit("simulate", options=SMALL_SUBJECT, name="simulated"))
    imported = client.dataset(write_subject(folder / "subject.npz"), name="imported")
    drawn = client.wait(
        client.submit("draw-images", options={"count": 40, "size": 32}, name="drawn")
    )
    client.download(drawn, folder / "drawn")
    images = client.image_set(folder / "drawn/images.npy", name="images")
    first = client.result(client.experiment(simulated, [images], options=TINY, name="first"))
    client.export_model(first.models["bvrm"], folder / "exported.tar")
    client.import_model(folder / "exported.tar", name="brought")
    others = TINY | {
        "prior": "generator",
        "decoder.model": "ridge",
        "encoder.model": "etecrm",
        "encoder.steps": 60,
        "encoder.batch": 32,
        "validation": list(range(50, 80)),
    }
    client.wait(client.study({"S1": imported}, methods=["hsgan", "bvrm"], options=others))
    outside = client.image_set(first.images["ridge"])
    client.wait(
        client.submit(
            "import-reconstructions", {"dataset": simulated, "images": outside}, {"size": 32}
        )
    )
    unfinished = client.submit("train-generator", {"images": images}, ENDLESS, name="unfinished")
    until(lambda: client.job(unfinished).progress > 2e-4)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with Service(folder / "home") as service:
        fill(service, folder)
        jobs = [service.client.job(job["id"]) for job in service.client.items("jobs")]
    made = {"by": voxelsight.__file__, "jobs": [job.model_dump(mode="json") for job in jobs]}
    (folder / "made.json").write_text(json.dumps(made))
