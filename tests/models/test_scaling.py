import numpy as np
import pytest
import torch

from tests.data import formats
from tests.data.conftest import Lab
from voxelsight import InputError
from voxelsight_models.scaling import Scaling


def test_a_model_takes_only_its_own_voxels(tmp_path):
    lab = Lab(tmp_path)
    arguments = formats.nifti_series(lab)
    trained = lab.load(**arguments)
    scaling = Scaling.fit(trained, range(10), trained.columns([]), [])
    unmasked = lab.load(**arguments | {"mask": None}, new_trials=True)
    assert unmasked.responses.shape[1] == 60
    assert torch.equal(scaling.apply(unmasked, [12]), scaling.apply(trained, [12]))

    other = formats.nifti(lab, "other.nii", np.roll(formats.INSIDE, 1, 2).astype(np.int16))
    with pytest.raises(InputError, match="lack 12 of the model's 24 voxels"):
        scaling.apply(lab.load(**arguments | {"mask": other}, new_trials=True), [12])
    with pytest.raises(InputError, match="but these come from 24 columns"):
        scaling.apply(lab.load(**formats.npy(lab)), [12])
