import base64
import re

import cv2
import numpy as np
import pytest
from selenium.webdriver import ActionChains, Keys

from longflow.app.cli import main as longflow
from longflow.dataset import View, open_store
from longflow.dataset.store.clip_list import forget_clips
from longflow.dataset.viewer import page, write_viewer
from longflow.dataset.viewer.panels import STATUS_COLORS
from longflow.errors import LongflowError
from longflow.pictures import flow_picture
from support.browser import launch_chromium
from support.cli import invoke_cli
from support.synthetic import make_sliding_store

NAME_WITH_MARKUP = "<!--<script><img src=x onerror=alert(1)> & \"é'"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("stores") / NAME_WITH_MARKUP
    clip = make_sliding_store(path, frames=4, gaps=(1, 2), eyes=2)["sliding-1"]
    clip.path.rename(path / f"z{NAME_WITH_MARKUP}")
    forget_clips(path)
    return open_store(path)


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as driver:
        yield driver


@pytest.fixture
def open_viewer(browser, store, tmp_path):
    """Yield a function that writes the page, opens it and presses keys. The console must stay empty."""

    def open_viewer(*keys, store=store, **options):
        write_viewer(store, tmp_path / "view.html", **options)
        browser.get((tmp_path / "view.html").as_uri())
        ActionChains(browser).send_keys(*keys).perform()

    yield open_viewer
    assert browser.get_log("browser") == []


def find_element(browser, selector):
    return browser.find_element("css selector", selector)


def get_caption(browser, panel_id):
    return find_element(browser, f"#{panel_id} figcaption").text


def read_panel(browser, panel_id):
    """Return the panel's image as (H, W, 3) integer RGB."""
    image = find_element(browser, f"#{panel_id} .viewport img")
    assert browser.execute_script("return arguments[0].decode().then(() => true)", image)
    data = base64.b64decode(image.get_attribute("src").partition(",")[2])
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)[..., ::-1].astype(int)


def test_keys_select_frame_eye_and_gap(open_viewer, browser, store):
    open_viewer(Keys.RIGHT, Keys.DOWN, "e")
    clip, source, target = store["sliding-0"], View(1, 1), View(1, 3)
    labels = clip.labels(source, target)
    scale = float(re.search(r"([\d.]+) px", get_caption(browser, "flow"))[1])
    assert get_caption(browser, "target") == "right eye, frame 3"
    expected_images = {
        "source": clip.rgb(source),
        "target": clip.rgb(target),
        "flow": flow_picture(labels.flow, scale),
    }
    for panel_id, image in expected_images.items():
        assert np.abs(read_panel(browser, panel_id) - image).mean() < 10
    palette = np.array([*STATUS_COLORS.values()])
    np.testing.assert_array_equal(read_panel(browser, "status"), palette[labels.status])
    assert np.abs(read_panel(browser, "warp") - clip.rgb(source))[labels.match].mean() < 10
    assert "mean 0.0;" in get_caption(browser, "error")
    depth_panel = read_panel(browser, "depth")
    assert depth_panel[32, 48].sum() > depth_panel[0, 0].sum()
    assert read_panel(browser, "distance")[labels.distance > 2].mean() > 50


def test_all_gaps_share_one_flow_color_scale(open_viewer, browser):
    open_viewer()
    caption, gap_1_brightness = get_caption(browser, "flow"), read_panel(browser, "flow").mean()
    ActionChains(browser).send_keys(Keys.DOWN).perform()
    assert get_caption(browser, "flow") == caption
    assert read_panel(browser, "flow").mean() < gap_1_brightness - 10


def test_last_frame_has_no_forward_labels(open_viewer, browser):
    open_viewer(Keys.LEFT)
    assert get_caption(browser, "source") == "left eye, frame 3"
    assert not find_element(browser, "#flow .viewport img").is_displayed()


def test_downscaled_panels_warp_correctly_and_probe_exact_values(open_viewer, browser, store):
    open_viewer(Keys.DOWN, width=48, frames=range(1, 2))
    ActionChains(browser).move_to_element(find_element(browser, "#flow .viewport")).perform()
    x, y, depth, u, v = map(float, re.findall(r"-?[\d.]+", find_element(browser, "#probe").text))
    flow = store["sliding-0"].flow(View(0, 1), View(0, 3))
    assert abs(x - 48) < 3 and abs(y - 32) < 3
    assert (depth, [u, v]) == (2, flow[int(y), int(x)].tolist())
    warped_error, unwarped_error = map(float, re.findall(r"\d+\.\d", get_caption(browser, "error")))
    assert warped_error < 1 and unwarped_error > 10


def test_geometry_panels_and_probe_show_the_geometry(open_viewer, browser, released_store_path):
    store, view = open_store(released_store_path), View(0, 1)
    geometry = store["clutter-1-0000"].geometry
    open_viewer(Keys.RIGHT, store=store, clip_names=["clutter-1-0000"])
    ids, normals, motion = geometry.object_ids(view), geometry.normals(view), geometry.scene_flow(view, 2)
    for panel_id, labels in {"objects": ids, "classes": geometry.semantic_classes(view)}.items():
        colors = read_panel(browser, panel_id) @ (65536, 256, 1)
        assert (
            len(set(zip(labels.flat, colors.flat, strict=True)))
            == len(set(labels.flat))
            == len(set(colors.flat))
        )
    scale = float(re.search(r"([\d.]+) m", get_caption(browser, "scene-flow"))[1])
    for panel_id, vectors in {"normals": normals, "scene-flow": (motion / scale).clip(-1, 1)}.items():
        assert np.nanmean(np.abs(read_panel(browser, panel_id) / 127.5 - 1 - vectors)) < 0.15

    ActionChains(browser).move_to_element(find_element(browser, "#objects .viewport")).perform()
    x, y = map(int, re.findall(r"\d+", find_element(browser, "#probe").text)[:2])
    text = find_element(browser, "#geometry-probe").text
    assert text.startswith(f"object {ids[y, x]}: {geometry.object_names[ids[y, x]]} ")
    values = list(map(float, re.findall(r"-?\d+\.\d+", text)))
    np.testing.assert_allclose(values, [*normals[y, x], *motion[y, x]], atol=0.006)


def test_markup_in_names_is_displayed_as_text(open_viewer, browser):
    open_viewer("n")
    assert browser.title == f"{NAME_WITH_MARKUP} - longflow"
    assert find_element(browser, "h1").text == NAME_WITH_MARKUP
    assert find_element(browser, "#clip option:checked").text == f"z{NAME_WITH_MARKUP}"
    assert find_element(browser, "#clip-info").text.startswith("test")
    assert browser.find_elements("css selector", "[src]:not([src^='data:']), [href]") == []


def test_page_size_and_selection_are_validated(store, tmp_path, monkeypatch):
    output_path = tmp_path / "view.html"
    monkeypatch.setattr(page, "TARGET_PAGE_BYTES", 1)
    assert len(write_viewer(store, output_path, width=16)) == 1
    output_path.unlink()
    monkeypatch.setattr(page, "MAX_PAGE_BYTES", 1)
    with pytest.raises(LongflowError, match="fewer clips"):
        write_viewer(store, output_path)
    with pytest.raises(LongflowError, match="sliding-0"):
        write_viewer(store, output_path, clip_names=["slidng"])
    with pytest.raises(LongflowError, match="frames 0:3"):
        write_viewer(store, output_path, frames=range(7, 9))


def test_only_an_unedited_page_is_replaced_without_overwrite(store, tmp_path):
    path = tmp_path / "view.html"
    arguments = ["view", store.path, "--width", 16, "--frames", "0:0", "-o", path]
    for _ in range(2):
        invoke_cli(longflow, *arguments)
    page_bytes = path.read_bytes()
    for content in (b"", b"my notes", page_bytes.replace(b"Source", b"Quelle")):
        path.write_bytes(content)
        invoke_cli(longflow, *arguments, error="add --overwrite")
        assert path.read_bytes() == content
    invoke_cli(longflow, *arguments, "--overwrite")
    assert path.read_bytes() == page_bytes

    path.unlink()
    path.symlink_to(store.path / "sliding-0/zarr.json")
    invoke_cli(longflow, *arguments, "--overwrite", error="one of the inputs")


def test_clip_without_pairs_shows_its_image(open_viewer, browser, tmp_path):
    open_viewer(Keys.DOWN, Keys.RIGHT, store=make_sliding_store(tmp_path / "store", clip_count=1, frames=1))
    assert read_panel(browser, "source").shape == (64, 96, 3)
    assert not find_element(browser, "#objects").is_displayed()
