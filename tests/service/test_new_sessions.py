import numpy as np

from benchmarks.sessions import simulated


def trained(client, shown, **columns):
    trials = {"split": ["train"] * len(shown.images), **columns}
    dataset = client.dataset(shown.responses, shown.images, trials)
    return client.wait(client.submit("fit-ridge", {"dataset": dataset}, {"size": 32}))


def pictures(client, model, responses, session=None):
    trials = session and {"session": [session] * len(responses)}
    return client.reconstruct(model, responses, trials=trials).images["ridge"].astype(int)


def test_a_model_trained_without_sessions_heeds_a_new_ones_label(service):
    train, others = simulated(1, voxels=200, train=150)
    model, new = trained(service.client, train), others.responses[:40]
    shifted = new + np.random.default_rng(0).normal(0, 3 * new.std(0))
    truth = pictures(service.client, model, new)
    labelled, unlabelled = (
        np.abs(pictures(service.client, model, shifted, label) - truth).mean()
        for label in ("tuesday", None)
    )
    assert labelled < unlabelled / 3


def test_a_single_trial_of_a_known_session_looks_as_it_does_in_a_batch(service):
    train, others = simulated(2, voxels=200, train=150)
    offsets, session = np.random.default_rng(0).normal(0, 3, (2, 200)), np.arange(150) // 75
    model = trained(service.client, train.shifted(offsets[session]), session=session + 1)
    new = others[:10].shifted(offsets[1]).responses
    alone, together = (pictures(service.client, model, part, "2") for part in (new[:1], new))
    np.testing.assert_array_equal(alone[0], together[0])
