from longflow.app.demo import DemoConfig, run_demo
from longflow.flowtrain import config as flow_presets
from longflow.vfi import presets as vfi_presets
from support.browser import launch_chromium


def test_demo_writes_self_contained_report(tmp_path):
    config = DemoConfig((96, 64), 4, (96, 64), flow_presets.SMOKE, vfi_presets.SMOKE)
    report_path = run_demo(tmp_path / "démo", config).rename(tmp_path / "moved.html")
    with launch_chromium() as browser:
        browser.get(report_path.as_uri())
        widths = browser.execute_script("return [...document.images].map(image => image.naturalWidth)")
        text = browser.execute_script("return document.body.innerText")
        curves = browser.find_elements("css selector", "polyline")
    assert widths == [96] * 14 + [192]
    assert len(curves) == 5 + 1
    assert text.count("the demo's own short training") == 2
    assert "nan" not in text.split()
