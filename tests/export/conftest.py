import pytest

from damenet.export.precision import convert_bundle
from damenet.weights import SHIPPED_BUNDLE


@pytest.fixture(scope="session")
def fp16_bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fp16")
    convert_bundle(SHIPPED_BUNDLE, folder, "fp16")
    return folder


@pytest.fixture(scope="session")
def int8_bundle(tmp_path_factory, photo_folder):
    """The shipped model, calibrated on fewer and smaller frames than a real export takes."""
    folder = tmp_path_factory.mktemp("int8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("damenet.calibration.frames.FRAME_HW", (128, 160))
        patch.setattr("damenet.calibration.frames._PER_TASK", 1)
        convert_bundle(SHIPPED_BUNDLE, folder, "int8", photo_folder)
    return folder


@pytest.fixture(params=["fp32", "fp16", pytest.param("int8", marks=pytest.mark.slow)])
def any_bundle(request):
    if request.param == "fp32":
        return SHIPPED_BUNDLE
    return request.getfixturevalue(f"{request.param}_bundle")
