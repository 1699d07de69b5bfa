import pytest

from longflow.errors import LongflowError
from longflow.io.overwrite import check_output_paths


@pytest.mark.parametrize("output_name", ["output", "output/000000.png"])
@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_input_reached_through_link_is_never_replaced(tmp_path, output_name, link):
    for name in "links", "output":
        (tmp_path / name).mkdir()
    (tmp_path / "output/000000.png").touch()
    check_output_paths([tmp_path / output_name], [tmp_path / "links/1.png"], overwrite=True)
    getattr(tmp_path / "links/1.png", link)(tmp_path / "output/000000.png")
    with pytest.raises(LongflowError, match=r"000000\.png is one of the inputs, as .*links/1\.png"):
        check_output_paths([tmp_path / output_name], [tmp_path / "links/1.png"], overwrite=True)
