import numpy as np

from tests.data.scenes import as_jpeg, scenes


def test_an_imported_model_knows_its_training_images_as_jpegs(service, tmp_path):
    client, images = service.client, scenes(30)
    responses = np.random.default_rng(0).normal(size=(30, 20))
    dataset = client.dataset(responses, images, {"split": ["train"] * 24 + ["test"] * 6})
    client.export_model(
        client.wait(client.submit("fit-ridge", {"dataset": dataset}, {"size": 32})),
        tmp_path / "model.tar",
    )
    again = np.stack([as_jpeg(image) for image in images[:10]])
    result = client.reconstruct(
        client.import_model(tmp_path / "model.tar"), responses[:10], images=again
    )
    ridge = result.report["methods"]["ridge"]
    assert ridge["verdict"] == "not a fair test"
    assert "on 10 of the test" in ridge["reason"]
