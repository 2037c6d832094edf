"""The whole page behind a real nginx, at a path prefix."""

import os
import re
import shutil
import socket
import subprocess
import zipfile
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser.driver import (
    enter,
    file,
    open_page,
    points,
    press,
    ready,
    saved,
    settled,
    tab,
    unfold,
    upload,
)
from tests.helpers import STORY
from tests.studio import until
from textgen.service.studio import Studio
from textgen.ui.server import Server

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
HUB = "/user/ann/proxy/7860/"
CONFIG = """
daemon off; master_process off; pid {folder}/pid; events {{}}
http {{
    access_log off;
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    server {{
        listen 127.0.0.1:{port};
        {documented}
        location /kept/ {{ proxy_pass {inner}; proxy_buffering off; }}
        location {hub} {{ proxy_pass {inner}/; proxy_set_header X-Forwarded-Host $host; }}
        location /outer {{ default_type text/html; return 200 '{frame}'; }}
        location / {{ return 404; }}
    }}
}}
"""


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    if not NGINX:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("this test needs nginx")
    folder = tmp_path_factory.mktemp("nginx")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEXTGEN_HOME", str(folder / "home"))
        patch.setenv("GRADIO_ROOT_PATH", "/kept")
        patch.setattr(Studio, "warm_up", lambda _: None)
        server = Server(None, None, share=False)
    with server:
        manual = (Path(__file__).parents[2] / "docs" / "hosting.md").read_text("utf-8")
        documented = re.search(r"```nginx\n(.*?)```", manual, re.S)[1].replace("7860", str(server.port))
        parts = {"documented": documented, "inner": server.local_url.rstrip("/"), "hub": HUB}
        parts["frame"] = f'<iframe src="{server.local_url}" width="100%" height="600"></iframe>'
        (folder / "nginx.conf").write_text(CONFIG.format(folder=folder, port=port, **parts))
        with subprocess.Popen([NGINX, "-e", "stderr", "-c", folder / "nginx.conf"]) as nginx:
            until((folder / "pid").exists)
            yield f"http://127.0.0.1:{port}"
            nginx.terminate()


def test_the_page_works_in_another_sites_frame_where_storage_is_forbidden(browser, proxy):
    with browser.new_context(locale="en-GB") as context:
        page = context.new_page()
        forbid = "get() { throw new DOMException('Access is denied', 'SecurityError') }, configurable: true"
        page.add_init_script(f"Object.defineProperty(window, 'localStorage', {{ {forbid} }})")
        page.goto(proxy.replace("127.0.0.1", "localhost") + "/outer")
        frame = settled(ready(page.frames[1]))
        expect(frame.locator("#generate .card").first).to_be_visible()
        token = frame.evaluate("textgen.token")
        frame.goto(frame.url)
        assert ready(frame).evaluate("textgen.token") == token


@pytest.mark.parametrize("prefix", ["/lab/", "/kept/", HUB])
def test_the_whole_page_works_under_a_prefix(browser, proxy, prefix):
    url, faults, asked = proxy + prefix, [], []
    with browser.new_context(locale="en-GB") as context:
        context.on("response", lambda response: asked.append((response.url, response.status)))
        page = settled(open_page(browser, url, faults, context))
        expect(page.locator("#generate .card").first).to_be_visible()

        tab(page, "Train")
        upload(page, "Upload", file("story.txt", STORY.encode()))
        expect(page.locator('#train [name="corpus"] option:checked')).to_have_text("story.txt")
        enter(page, "setting.seconds", 1)
        press(page, "Start")
        points(page)
        expect(page.locator("#train")).to_contain_text("Finished")
        unfold(page, "Details")
        assert "gru.safetensors" in zipfile.ZipFile(saved(page, page, "The whole run")).namelist()

        tab(page, "Perplexity")
        assert saved(page, settled(page), "CSV").read_text("utf-8-sig").startswith("model,position")
        for other in ("Inside", "Lab"):
            tab(page, other)
            settled(page)

        page.goto(url + "zh")
        expect(ready(page).get_by_role("tab", name="训练")).to_be_visible()
    assert page.url.startswith(url) and not faults
    assert not [each for each in asked if each[1] >= 400 or not each[0].startswith((url, "blob:"))]
