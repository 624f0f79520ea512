"""The service's own routes and page, in a real browser. Ray's part is tested in distributed/."""

import asyncio
import os
import shutil
import socket
import time
from contextlib import contextmanager
from threading import Thread
from types import SimpleNamespace

import numpy as np
import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

import reid
from distributed.serve.api import create_app
from distributed.serve.guard import digest
from distributed.serve.service import Service
from reid.data.decode import thumbnail
from reid.data.readers import read_dataset

TOKEN, NOON = "secret", 1_799_582_400  # 10 January 2027, UTC


async def embed(model, files, modality, thumbnails):
    frames = []
    rows = model.embed_each(files, np.repeat(modality, len(files)), frames=frames)
    return rows, list(map(thumbnail, files)), frames


@contextmanager
def served(gallery, shards=1):
    service = Service(gallery, shards, embed, {})
    config = uvicorn.Config(
        create_app(service, digest(TOKEN)), log_level="critical", timeout_graceful_shutdown=0
    )
    server = uvicorn.Server(config)

    async def run(listener):
        watching = asyncio.create_task(service.watch())
        await server.serve([listener])
        watching.cancel()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := Thread(target=asyncio.run, args=[run(listener)])).start()
        while not (service.ready and server.started):
            assert thread.is_alive() and not service.failures
            time.sleep(0.02)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")  # a thread can have only one Playwright at a time
def browser():
    if not (chromium := shutil.which("chromium")):
        assert not os.environ.get("CI")
        pytest.skip("needs chromium")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="session")
def filled(finished, walkers, tmp_path_factory):
    """A gallery of walkers, with a track for each person in each camera, and no names."""
    data, model = read_dataset(walkers).for_testing(), reid.Embedder.load(finished.model)
    columns = data.table.to_pydict()
    with reid.Gallery.open(tmp_path_factory.mktemp("filled")) as gallery:
        gallery.add(
            *(columns["path"], model.embed_dataset(data), columns["modality"]),
            cameras=columns["camera"],
            tracks=columns["person"],
            times=[NOON + 3600 * camera + at for at, camera in enumerate(columns["camera"])],
            thumbnails=list(map(thumbnail, data.files())),
            model=model,
        )
        gallery.check()
    return gallery.folder


@pytest.fixture(params=[3])
def site(request, browser, filled, tmp_path):
    """A browser's page, and a served gallery of its own with that many shards."""
    folder = shutil.copytree(filled, tmp_path / "gallery")
    with (
        reid.Gallery.open(folder, shards=request.param, in_background=True) as gallery,
        served(gallery, request.param) as url,
        browser.new_context(timezone_id="Europe/Paris", locale="en-GB") as context,
    ):
        page, requests, faults = context.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)

        def visit(address):
            if page.url == "about:blank":
                page.add_init_script(f"sessionStorage.token = '{TOKEN}'")
            page.goto(f"{url}/#/{address}")
            expect(page.locator("h1")).to_be_visible()

        yield SimpleNamespace(page=page, gallery=gallery, url=url, visit=visit)
        assert faults == []
        assert all(one.removeprefix("blob:").startswith((url, "data:")) for one in requests)
