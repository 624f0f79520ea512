"""One `reid serve` with two shards, on embedded Ray, for all of these tests."""

import asyncio
import base64
import io
import json
import os
import re
import shutil
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from urllib.parse import quote

import httpx
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import reid
from cluster import InputError
from distributed.serve.service import THREADS
from reid.data.readers import read_dataset
from reid.gallery.images import add_dataset
from reid.ranking.registry import SERVED
from tests.distributed.conftest import LOOPBACK, REPOSITORY, private_host, read_until

pytestmark = pytest.mark.ray

URL = "http://127.0.0.1:8123"
QUERY = {"embeddings": np.random.default_rng(0).standard_normal((3, 512)).tolist(), "top": 20}


@pytest.fixture(scope="module")
def server(finished, walkers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    with reid.Gallery.open(folder) as gallery, private_host() as host, host.entered():
        visible = read_dataset(walkers).where("modality", "visible").without("person")
        add_dataset(gallery, visible, reid.Embedder.load(finished.model))
        process = host.start("reid", "serve", "--gallery", folder, "--port", 8123, "--shards", 2)
        read_until(process, f"The token is in {folder}/token")
        token = (folder / "token").read_text().strip()
        headers = {"Authorization": f"Bearer {token}"}
        with httpx.Client(base_url=URL, headers=headers, timeout=60, trust_env=False) as client:
            yield SimpleNamespace(client=client, gallery=gallery, host=host, token=token)
        process.send_signal(signal.SIGTERM)
        output, _ = process.communicate(timeout=60)
        assert (process.returncode, host.processes()) == (0, []), output


@pytest.fixture(autouse=True)
def settled(server):
    """No regrouping is left due, to change the blocks in the middle of a test."""
    server.gallery.check()


@pytest.fixture(scope="module")
def pictures(walkers):
    return sorted(walkers.glob("cam3/*/0001.jpg"))[:3]


def upload(*files):
    return [("image", (file.name, file.read_bytes())) for file in files]


def assert_same(results, answers, tolerance=1e-5):
    for result, answer in zip(results, answers, strict=True):
        assert result["hits"] == [pytest.approx(h._asdict(), abs=tolerance) for h in answer.hits]


def test_only_loopback_and_only_with_the_token(server):
    listening = [line.split()[4] for line in server.host.run("ss", "-Hlntu").splitlines()]
    assert "127.0.0.1:8123" in listening
    assert [address for address in listening if not LOOPBACK.search(address)] == []
    assert (server.gallery.folder / "token").stat().st_mode & 0o077 == 0
    paths = server.client.get("/openapi.json").json()["paths"]
    for path in [*paths, "/docs", "/openapi.json", "/"]:
        for method in paths.get(path, ["get"]):
            for header in ("", "Bearer wrong", f"Basic {server.token}"):
                answer = server.client.request(method, path, headers={"Authorization": header})
                assert answer.status_code == (200 if path in ("/", "/docs", "/healthz") else 401)


@pytest.mark.parametrize("ranker", SERVED)
def test_http_answers_as_python_does(server, pictures, ranker):
    found = server.client.post("/v1/search", json=QUERY | {"ranker": ranker}).json()["results"]
    assert_same(found, server.gallery.search(QUERY["embeddings"], 20, ranker))
    packed = [base64.b64encode(np.array(row, "<f4")).decode() for row in QUERY["embeddings"]]
    body = {"embeddings": packed, "top": 20, "ranker": ranker}
    assert server.client.post("/v1/search", json=body).json()["results"] == found
    form = {"modality": "infrared", "ranker": ranker, "where": json.dumps({"camera": [1, "2"]})}
    found = server.client.post("/v1/search", data=form, files=upload(*pictures)).json()["results"]
    queries = server.gallery.embedder().embed(pictures, "infrared")
    assert_same(found, server.gallery.search(queries, 10, ranker, where={"camera": [1, 2]}), 1e-3)


def test_records_come_and_go_and_leave_no_trace(server, pictures):
    client, odd, name = server.client, "a/b ?#%é.jpg", "Zoë O'Secret/2"
    body = {"ids": [odd, 5], "embeddings": QUERY["embeddings"][:2], "people": [None, name]}
    assert client.post("/v1/images", json=body).json() == {"ids": [odd, "5"]}
    assert client.get(f"/v1/images/{quote(odd)}").json()["id"] == odd
    form = {"modality": "infrared", "person": name}
    ids = client.post("/v1/images", data=form, files=upload(*pictures)).json()["ids"]
    assert (ids[0], len(set(ids))) == ("0001.jpg", 3)  # all three files have that name
    assert client.get("/v1/thumbnail", params={"id": ids[1]}).content[:2] == b"\xff\xd8"
    assert client.delete(f"/v1/people/{quote(name)}").json() == {"erased": 4}
    server.gallery.erase([odd])  # by another process
    assert client.get(f"/v1/images/{quote(odd)}").status_code == 404
    assert client.delete("/v1/images/5").status_code == 404
    metrics = client.get("/metrics").text
    assert 'reid_requests_total{route="/v1/people/{name:path}",status="200"} 1.0' in metrics
    logs = [
        *server.gallery.folder.iterdir(),
        *server.host.home.parent.glob("reid-*/ray/*/logs/**/*"),
    ]
    assert len(logs) > 20
    assert not [file for file in logs if file.is_file() and b"Secret" in file.read_bytes()]


def test_uploads_of_one_name_at_one_moment_are_all_kept(server, walkers):
    def post(file):
        files = {"image": ("snapshot.jpg", file.read_bytes())}
        return server.client.post("/v1/images", data={"modality": "infrared"}, files=files).json()

    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(post, sorted(walkers.glob("cam6/*/0002.jpg"))[:6]))
    assert server.gallery.erase(answer["ids"][0] for answer in answers) == 6


def test_a_blank_picture_is_named_and_a_whole_frame_is_warned_of(server, pictures):
    def search(image):
        image.save(file := io.BytesIO(), "PNG")
        files = {"image": ("gate.png", file.getvalue())}
        return server.client.post("/v1/search", data={"modality": "visible"}, files=files).json()

    assert "gate.png: it is blank" in search(Image.new("RGB", (48, 96)))["detail"]
    assert "frame: gate.png" in search(Image.open(pictures[0]).resize((640, 480)))["warnings"][0]
    assert "warnings" not in search(Image.open(pictures[0]))


def test_neither_rays_logs_nor_the_gallerys_path_are_open_to_others(server):
    homes = [path.parent for path in server.host.home.parent.glob("reid-*/ray")]
    assert {home.stat().st_mode & 0o777 for home in homes} == {0o700}
    (log := server.gallery.folder / "audit.jsonl").unlink(missing_ok=True)
    log.mkdir()  # so that it cannot be written
    answer = server.client.post("/v1/search", json=QUERY)
    log.rmdir()
    assert (answer.status_code, "<gallery>/audit.jsonl" in answer.text) == (503, True)
    assert str(server.gallery.folder) not in answer.text


def test_the_manuals_request(server, pictures, tmp_path):
    (command,) = re.findall("curl .*", (REPOSITORY / "docs" / "serving.md").read_text())
    for theirs, ours in (
        ("gallery/", f"{server.gallery.folder}/"),
        ("night/7.png", pictures[0]),
        ("8000", 8123),
    ):
        command = command.replace(theirs, str(ours))
    answer = json.loads(server.host.run("sh", "-c", f"{command} --silent --noproxy '*'"))
    assert len(answer["results"][0]["hits"]) == 10


def test_limits_and_bad_input(server, pictures):
    def status(**request):
        return server.client.post("/v1/search", **request).status_code

    form, huge = {"modality": "infrared"}, io.BytesIO()
    Image.new("1", (7000, 7000)).save(huge, "PNG")
    assert status(data=form, files={"image": huge.getvalue()}) == 413
    Image.new("1", (6000, 6000)).save(large := io.BytesIO(), "PNG")
    assert status(data=form, files=[("image", large.getvalue())] * 3) == 413
    assert status(data=form, files=upload(*pictures * 22)) == 413
    assert status(json={"embeddings": [[1]] * 1025}) == 413
    assert status(data=form, files={"image": b"not a picture"}) == 422
    assert status(files={"modality": (None, "infrared"), "image": (None, str(pictures[0]))}) == 422
    for change in ({"top": 1001}, {"embeddings": [[1, 2]]}, {"model": "other"}, {"url": URL}):
        assert status(json=QUERY | change) == 422
    with begun(server, 70_000_000) as raw:
        assert raw.recv(12) == b"HTTP/1.1 413"  # before any of the body


def begun(server, size, body=b""):
    """A socket that has sent the start of a search."""
    raw = socket.create_connection(("127.0.0.1", 8123), timeout=60)
    head = f"POST /v1/search HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.token}\r\n"
    raw.sendall(f"{head}Content-Length: {size}\r\n\r\n".encode() + body)
    return raw


@contextmanager
def stalled(server):
    """Whatever needs the store waits."""
    with server.gallery._state.store.transaction(write=False):
        server.gallery._state.store._db.executescript("BEGIN EXCLUSIVE")
        yield


def test_stalled_uploads_keep_nobody_out_and_are_ended(server):
    with ExitStack() as stack:
        uploads = [stack.enter_context(begun(server, 1000, b"{")) for _ in range(70)]
        time.sleep(1)
        assert server.client.post("/v1/search", json=QUERY).status_code == 200
        assert {raw.recv(12) for raw in uploads} == {b"HTTP/1.1 408"}


def test_health_waits_for_no_call_and_a_search_ends_with_its_client(server):
    def left():
        found = re.search(r'route="/v1/search",status="499"} (\d+)', client.get("/metrics").text)
        return int(found[1]) if found else 0

    client, body = server.client, json.dumps(QUERY | {"top": 777}).encode()
    with ThreadPoolExecutor(THREADS) as pool, stalled(server):
        first, *_ = [pool.submit(client.get, "/v1/stats") for _ in range(THREADS)]
        time.sleep(0.5)
        before = left()
        with begun(server, len(body), body):
            time.sleep(1)
            assert client.get("/healthz").json() == {"status": "ready"}
        wait_until(lambda: left() > before)
    assert first.result().status_code == client.get("/v1/stats").status_code == 200
    assert '"top": 777' not in (server.gallery.folder / "audit.jsonl").read_text()


def wait_until(holds):
    deadline = time.monotonic() + 50
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_the_client_and_a_regrouping_in_the_background(server, pictures):
    def is_stale():
        with server.gallery._state.reading():
            return server.gallery._state.settings.stale

    rows = np.array(QUERY["embeddings"])
    with reid.Client(URL, server.token) as client:
        assert client.add(np.arange(3), rows, people="Ada", cameras=[1, 2, 3]) == ["0", "1", "2"]
        (added,) = client.add_images(pictures[:1], "infrared", person="Bo")
        deadline = time.monotonic() + 300  # its actor starts slowly, as it gives way to all others
        while is_stale():
            assert client.search(rows, 1, "cosine")[2].hits[0][:2] == ("2", "Ada")
            assert time.monotonic() < deadline
            time.sleep(1)
        many = np.tile(rows, (40, 1))  # too many hits for one request
        found = client.search(many, 1000, where={"camera": 2})
        expected = server.gallery.search(many, 1000, where={"camera": 2})
        assert len(found) == len(many)
        assert_same([found[0].as_dict(), found[-1].as_dict()], [expected[0], expected[-1]])
        assert client.search_images(pictures[:1], "infrared", 1, "cosine")[0].hits[0].person == "Bo"
        assert (client.name("0", None), client.erase([0, 1, 2, added])) == (1, 4)
        assert client.stats()["records"] == len(server.gallery)
        with pytest.raises(InputError, match="dimensions"):
            client.search([[1, 2]])
    with reid.Client(URL, "wrong") as client, pytest.raises(OSError, match="Authorization"):
        client.stats()


def test_the_command_line_asks_the_service(server, pictures):
    command = "search", "--gallery", server.gallery.folder, "--modality", "infrared", "--json"
    code = "import sys; sys.modules['torch'] = None; from reid.cli.__main__ import main; main()"
    output = server.host.run("python", "-c", code, *command, "--where", "camera=1", *pictures)
    queries = server.gallery.embedder().embed(pictures, "infrared")
    expected = server.gallery.search(queries, where={"camera": 1})
    assert_same(json.loads(output)["results"], expected, 1e-3)


def test_a_full_queue_answers_429(server):
    async def crowd():
        options = {"headers": server.client.headers, "timeout": 60, "trust_env": False}
        async with httpx.AsyncClient(base_url=URL, **options) as client:
            calls = [asyncio.create_task(client.get("/v1/stats")) for _ in range(80)]
            with stalled(server):
                while sum(call.done() for call in calls) < 16:
                    await asyncio.sleep(0.05)
            return [(await call).status_code for call in calls]

    statuses = asyncio.run(asyncio.wait_for(crowd(), 50))
    assert (statuses.count(200), statuses.count(429)) == (64, 16)


def test_with_a_shard_killed_every_answer_is_whole_or_503(server):
    whole, seen = server.client.post("/v1/search", json=QUERY).json(), []

    def ask():
        deadline = time.monotonic() + 60
        while not (503 in seen and seen[-20:] == [200] * 20) and time.monotonic() < deadline:
            answer = server.client.post("/v1/search", json=QUERY)
            assert answer.status_code == 503 or answer.json() == whole
            seen.append(answer.status_code)
            time.sleep(0.02)

    shards = [p for p in server.host.processes() if "ray::Shard" in " ".join(p.cmdline())]
    assert len(shards) == 2
    with ThreadPoolExecutor(3) as pool:
        load = [pool.submit(ask) for _ in range(3)]
        time.sleep(0.3)
        shards[1].kill()
        wait_until(lambda: server.client.get("/healthz").status_code == 503)
        for client in load:
            client.result()
    assert (503 in seen, seen[-1]) == (True, 200)
    assert server.client.get("/healthz").status_code == 200


def test_people_sightings_and_a_stream_of_events_that_is_taken_up_again(server):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((8, 1, 512)) + 0.1 * rng.standard_normal((8, 6, 512))
    ids = [f"enrolled {number}" for number in range(32)]
    with reid.Client(URL, server.token) as client:
        client.add(ids, rows[:, :4].reshape(32, 512), people=np.repeat([*"ABCDEFGH"], 4))
        other = client.split(ids[:2])
        assert client.rename(client.merge(other.id, "A").id, "Ada").records == 4
        client.watch("Ada")
        client.add(["first"], rows[0, 4:5], tracks=1, cameras="gate")
        first = next(stream := client.events())
        client.add(["second"], rows[0, 5:], tracks=2, cameras="yard")
        assert (first.person, first.best, next(stream).best) == ("Ada", "first", "second")
        stream.close()
        with server.client.stream(
            "GET", "/v1/events", headers={"Last-Event-ID": str(first.number)}
        ) as again:
            assert '"best": "second"' in next(line for line in again.iter_lines() if "data" in line)
        assert client.sightings(person="Ada") == server.gallery.sightings(person="Ada")
        assert client.search(like="first", by_track=True)[0].person == "Ada"
        assert (client.detach("second"), client.people("ada")[0].suggested) == (1, 1)
        assert server.client.delete("/v1/people/Ada").json() == {
            "erased": 4,
            "suggested": ["first"],
        }
        client.erase([*ids, "first", "second"])


def test_several_ingresses_answer_as_one_gallery(finished, pictures, tmp_path):
    embedder = reid.Embedder.load(finished.model)
    with reid.Gallery.open(tmp_path) as gallery, private_host() as host, host.entered():
        gallery.add([*"abc"], embedder.embed(pictures, "infrared"), model=embedder)
        process = host.start("reid", "serve", "--gallery", tmp_path, "--ingresses", 2)
        read_until(process, "The token is in")
        replicas = [p for p in host.processes() if "Relaying" in " ".join(p.cmdline())]
        listening = [line.split()[4] for line in host.run("ss", "-Hlntu").splitlines()]
        assert len(replicas) == 2
        assert all(map(LOOPBACK.search, listening))
        url, token = "http://127.0.0.1:8000", (tmp_path / "token").read_text().strip()
        with reid.Client(url, token) as client:
            for number, row in enumerate(QUERY["embeddings"] * 3):
                client.add(["new"], [row], people=number)
                assert client.search([row], 1, "cosine")[0].hits[0][:2] == ("new", str(number))
            assert client.search_images(pictures[1:2], "infrared", 1, "cosine")[0].hits[0].id == "b"
            assert (client.split(["a"], name="Ada").name, client.stats()["records"]) == ("Ada", 4)
            with pytest.raises(InputError, match="dimensions"):
                client.search([[1, 2]])
        assert httpx.get(f"{url}/healthz", trust_env=False).json() == {"status": "ready"}
        (keeper,) = (p for p in host.processes() if "LoneKeeper" in " ".join(p.cmdline()))
        keeper.suspend()
        deadline = time.monotonic() + 20
        while httpx.get(f"{url}/healthz", trust_env=False, timeout=3).status_code != 503:
            assert time.monotonic() < deadline
        keeper.resume()
        process.send_signal(signal.SIGTERM)
        output, _ = process.communicate(timeout=60)
        assert (process.returncode, host.processes()) == (0, []), output


def test_the_page(server, pictures):
    """All else that it does is tested in page/."""
    if not (chromium := shutil.which("chromium")):
        assert not os.environ.get("CI")
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        expect.set_options(timeout=20_000)
        page.goto(URL)
        page.fill("#token", server.token)
        page.click("text=Open the gallery")
        page.get_by_label("Add pictures of one person").set_input_files(pictures[:2])
        expect(page.locator(".hits img").first).to_have_attribute("src", re.compile("^blob:"))

        page.goto(f"{URL}/docs")
        route = page.locator("details", has_text="POST /v1/search")
        route.locator("summary").click()
        expect(route).to_contain_text("base64 of little-endian float32")
        route.locator("textarea").fill(json.dumps(QUERY))
        route.locator("button").click()
        expect(route.locator("pre")).to_contain_text('"similarity"')
    assert errors == []
    assert all(url.removeprefix("blob:").startswith((URL, "data:")) for url in requests)


def test_schemathesis_finds_no_500(server):
    options = "--checks", "not_a_server_error", "--max-examples", 8, "--seed", 1, "--no-color"
    header = f"Authorization: Bearer {server.token}"
    command = "schemathesis", "run", f"{URL}/openapi.json", "-H", header, *options
    output = server.host.run(
        *command,
        "--phases",
        "coverage,fuzzing",
        "--exclude-path",
        "/v1/events",
        cwd=server.host.home,
    )
    assert "Tested: 27" in output
