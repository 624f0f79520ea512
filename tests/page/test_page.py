import base64
import io
import os
import re
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.page.conftest import TOKEN

pytestmark = pytest.mark.slow

HOSTILE = "<img src=x onerror=alert(1)>"
AXE = Path(__file__).parents[2] / "node_modules/axe-core/axe.min.js"


def drop(page, content, name="query.jpg"):
    page.evaluate(
        """([data, name]) => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([Uint8Array.fromBase64(data)], name));
            document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
        }""",
        [base64.b64encode(content).decode(), name],
    )


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def choose(within, *ids):
    for one in ids:
        within.get_by_label(f"Choose {one},").check()


def said(page, text):
    expect(page.locator(".message", has_text=text)).to_be_in_viewport()


def names(gallery):
    return {record.id: record.person for record in gallery.records() if record.person_id}


def open_largest(site):
    ids = [record.id for record in site.gallery.blocks(0, 1)[0]]
    site.visit(f"unnamed/{quote(ids[0], safe='')}")
    return ids


@pytest.mark.parametrize("site", [1, 3], indirect=True)
def test_only_chosen_pictures_are_named_or_erased_and_no_name_is_lost_unasked(site):
    page, gallery = site.page, site.gallery
    first, second, third, *_ = open_largest(site)
    press(page, "Erase the chosen…")
    said(page, "Choose some pictures first")
    gallery.name([second], "Bo")  # by another operator, after the page was drawn
    choose(page, first, second)
    page.get_by_label("Name the chosen").fill(HOSTILE)
    page.keyboard.press("Enter")
    expect(page.locator("dialog .picture")).to_have_count(1)
    press(page, "Cancel")
    assert names(gallery) == {second: "Bo"}
    page.get_by_label(f"Choose {second},").uncheck()
    page.get_by_label("Name the chosen").press("Enter")
    said(page, f"Named 1 picture. {HOSTILE} is a new person.")
    expect(page.get_by_label("Name the chosen")).to_be_focused()
    assert names(gallery) == {first: HOSTILE, second: "Bo"}

    before = len(gallery)
    choose(page, third)
    press(page, "Erase the chosen…")
    expect(page.locator("dialog .picture")).to_have_count(1)
    press(page, "Erase for good")
    said(page, "Erased 1 picture.")
    assert (len(gallery), third in gallery) == (before - 1, False)


def test_erasing_a_person_takes_every_block_and_asks_about_suggestions(site):
    page, gallery = site.page, site.gallery
    one, other = ([record.id for record in block] for block in gallery.blocks(0, 2))
    gallery.name([one[0], other[0]], "Ada")
    first, *spared = (record.id for record in gallery.records_of("Ada") if record.suggested)
    site.visit(f"person/{gallery.person('Ada').id}")
    press(page, "Erase this person…")
    choose(page.locator("dialog"), first)
    press(page, "Erase for good")
    said(page, "Erased Ada, with 3 pictures.")
    assert gallery.people() == gallery.records([one[0], other[0], first]) == []
    assert len(gallery.records(spared)) == len(spared) > 0


def test_a_person_is_found_by_name_and_a_reload_keeps_the_place(site):
    page = site.page
    rows = np.random.default_rng(0).standard_normal((300, site.gallery.stats()["dim"]))
    site.gallery.add(range(300), rows, people=[f"Person {number:03}" for number in range(300)])
    site.visit("people")
    page.get_by_role("link", name="Next").click()
    page.reload()
    expect(page.locator("h2").first).to_have_text("Person 024")
    page.get_by_label("Find by name").fill("son 287")
    expect(page.locator("h2")).to_have_text(["Person 287"])
    page.reload()
    page.get_by_role("link", name="Person 287").click()
    expect(page.locator("h1")).to_have_text("Person 287")


def test_a_search_is_limited_to_a_camera_or_a_time_and_its_hits_lead_on(site, walkers):
    page, record = site.page, site.gallery.records(where={"camera": 1})[0]
    site.gallery.name([record.id], HOSTILE)
    site.gallery.calibrate(rate=0.2)
    site.visit("search?ranker=cosine")
    page.get_by_label("Taken by").select_option("visible")
    Image.open(walkers / record.id).save(tiff := io.BytesIO(), "TIFF")
    drop(page, tiff.getvalue(), "gate.tiff")
    expect(page.locator(".hits h2").first).to_have_text(HOSTILE)
    expect(page.locator("#verdict b")).to_have_text(f"Match: {HOSTILE}.")
    assert page.get_by_alt_text("The query gate.tiff").evaluate("image => image.naturalWidth")
    expect(page.locator(".hits .picture").first).to_have_attribute("src", re.compile("^blob:"))
    page.get_by_label("From (Europe/Paris)").fill("2027-01-10T19:00")
    expect(page.locator(".hits figure", has_not_text="Camera 6")).to_have_count(0)
    expect(page.locator(".hits figure").first).to_contain_text(re.compile(r"19:0\d:\d\d CET"))
    page.get_by_label("From (Europe/Paris)").fill("")
    page.get_by_role("combobox", name="Camera", exact=True).select_option("1")
    expect(page.locator(".hits figure").first).to_contain_text("Camera 1")
    expect(page.locator(".hits figure", has_not_text="Camera 1")).to_have_count(0)
    page.get_by_label(f"Search from this picture: {record.id}").click()
    expect(page.get_by_text("With the rest of its pass")).to_be_visible()
    page.locator(".hits figure > a").first.click()
    expect(page.locator(".picker").first).to_be_attached()


def test_a_box_on_a_whole_frame_is_what_is_searched_for(site, walkers):
    page, record = site.page, site.gallery.records(where={"camera": 3})[0]
    frame = Image.new("RGB", (400, 200))
    frame.paste(Image.open(walkers / record.id).resize((80, 160)), (200, 20))
    frame.save(file := io.BytesIO(), "PNG")
    site.visit("search?ranker=cosine")
    drop(page, file.getvalue())
    said(page, "looks like a whole frame")
    x, y, width, height = page.locator(".frame img").bounding_box().values()
    page.mouse.move(x + 0.5 * width, y + 0.1 * height)
    page.mouse.down()
    page.mouse.move(x + 0.7 * width, y + 0.9 * height)
    page.mouse.up()
    first = page.locator("figure", has=page.get_by_text("No. 1", exact=True))
    expect(first.get_by_label(f"Search from this picture: {record.id}")).to_be_visible()
    expect(page.get_by_text("looks like a whole frame")).to_have_count(0)


def test_an_empty_gallery_offers_a_way_in(site, walkers):
    page, gallery = site.page, site.gallery
    gallery.erase(record.id for record in gallery.records())
    site.visit("search")
    page.get_by_role("link", name="Add pictures").click()
    page.get_by_label("Choose or drop").set_input_files(sorted(walkers.glob("cam1/*/0001.jpg"))[:2])
    page.get_by_label("Camera, if known").fill("gate")
    page.get_by_label("Time, if known").fill("2027-01-10T13:00")
    press(page, "Add")
    said(page, "Added 2 pictures.")
    assert [(one.camera, one.time) for one in gallery.records()] == [("gate", 1_799_582_400)] * 2


def test_failures_are_reported_beside_the_controls(site):
    page, gallery = site.page, site.gallery
    first, second, *_ = open_largest(site)
    choose(page, first)
    page.route("**/v1/erasures", lambda route: route.abort())
    press(page, "Erase the chosen…")
    press(page, "Erase for good")
    said(page, "The server cannot be reached")
    assert gallery.erase([first, second]) == 2
    page.get_by_label("Name the chosen").fill("Ada")
    press(page, "Name")
    said(page, "someone has erased them")
    assert gallery.people() == []


def test_a_late_list_does_not_replace_a_search(site, walkers):
    page, held = site.page, []
    site.visit("people")
    page.route("**/v1/unnamed*", lambda route: held.append(route))
    page.get_by_role("link", name="Unnamed", exact=True).click()
    expect(page.get_by_label("Working")).to_be_visible()
    drop(page, next(walkers.glob("cam3/*/0001.jpg")).read_bytes())
    expect(page.locator(".hits").first).to_be_visible()
    held[0].continue_()
    expect(page.get_by_label("Working")).to_be_hidden()
    expect(page.locator("h1")).to_have_text("Search")


def test_signing_in_and_out_by_keyboard(site, walkers):
    page = site.page
    page.goto(site.url)
    expect(page.get_by_label("Token")).to_be_focused()
    drop(page, next(walkers.glob("cam3/*/0001.jpg")).read_bytes())
    said(page, "Sign in, and that picture will be searched for")
    page.keyboard.type("wrong\n")
    said(page, "That token is wrong")
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator(".hits").first).to_be_visible()
    page.get_by_role("button", name="Sign out").press("Enter")
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0


def test_confirming_splitting_merging_and_saving_sightings(site):
    page, gallery = site.page, site.gallery
    first, *_ = (record.id for record in gallery.blocks(0, 1)[0])
    gallery.name([first], "=Ada")
    second, third, *_ = (record.id for record in gallery.records_of("=Ada")[1:])
    site.visit(f"person/{gallery.person('=Ada').id}")
    suggested, confirmed = (
        page.get_by_role("region", name=one) for one in ("Suggested", "Confirmed")
    )
    expect(page.locator(".timeline .pass.sure")).to_have_count(1)
    choose(suggested, second)
    press(suggested, "Confirm")
    said(page, "Confirmed 1 picture")
    choose(suggested, third)
    press(suggested, "Not this person")
    said(page, "Detached 1 picture")
    assert third not in [record.id for record in gallery.records_of("=Ada")]
    with page.expect_download() as download:
        press(page, "Save as CSV")
    assert '"\'=Ada"' in download.value.path().read_text()
    choose(confirmed, second)
    press(confirmed, "Split off")
    said(page, "Split off 1 picture")
    page.get_by_label("Same person as").fill(gallery.people()[1].id)
    press(page, "Merge…")
    press(page, "Merge")
    said(page, "Merged into =Ada.")
    assert names(gallery) == {first: "=Ada", second: "=Ada"}


def enrolled(gallery):
    """Eight people who are easily told apart. Returns a new embedding of the first, who is Ada."""
    rng, dim = np.random.default_rng(0), gallery.stats()["dim"]
    rows = rng.standard_normal((8, dim)).repeat(6, axis=0) + 0.1 * rng.standard_normal((48, dim))
    gallery.add(range(1, 48), rows[1:], people=np.repeat(["Ada", *"BCDEFGH"], 6)[1:].tolist())
    return rows[:1]


def test_an_event_appears_as_it_happens(site):
    page, gallery = site.page, site.gallery
    again = enrolled(gallery)
    site.visit(f"person/{gallery.person('Ada').id}")
    press(page, "Watch")
    said(page, "The watch list is changed")
    gallery.add(["first"], again, cameras="gate")
    page.get_by_role("link", name="Watch list 1 new").click()
    expect(page.get_by_role("log").locator("figure")).to_contain_text(["Camera gate"])
    gallery.add(["second"], again, cameras="yard")
    expect(page.get_by_role("log").locator("figure")).to_contain_text(
        ["Camera yard", "Camera gate"]
    )


def test_retention_first_says_what_it_takes(site):
    page, gallery = site.page, site.gallery
    gallery.add(["old"], enrolled(gallery), added="2020-01-01")
    site.visit("gallery")
    page.get_by_label("Days").fill("30")
    press(page, "Save…")
    expect(page.locator("dialog")).to_contain_text("This erases 1 picture now")
    assert "old" in gallery
    press(page, "Erase older pictures")
    said(page, "The retention period is saved")
    assert "old" not in gallery
    press(page, "Calibrate…")
    press(page, "Calibrate")
    said(page, "pictures of known people are missed")


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (375, "dark")])
def test_every_view_fits_and_axe_finds_nothing_serious(site, width, scheme):
    if not AXE.exists():
        assert not os.environ.get("CI")
        pytest.skip("needs `npm install --no-save axe-core`")
    page, gallery = site.page, site.gallery
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=scheme)
    first = gallery.blocks(0, 1)[0][0].id
    gallery.name([first], "Ada")
    gallery.watch("Ada")

    def check():
        expect(page.get_by_label("Working")).to_be_hidden()
        page.evaluate(f"window.axe || ({{ run() {{ {AXE.read_text()} }} }}).run()")
        found = page.evaluate("axe.run({ resultTypes: ['violations'] })")["violations"]
        serious = [one for one in found if one["impact"] in ("serious", "critical")]
        assert [(page.url, one["id"], one["nodes"][0]["html"]) for one in serious] == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width, page.url

    first = quote(first, safe="")
    views = (
        "people",
        "unnamed",
        "watch",
        "add",
        "gallery",
        f"unnamed/{first}",
        f"search?like={first}",
    )
    for view in (*views, f"person/{gallery.person('Ada').id}"):
        site.visit(view)
        check()
    press(page, "Erase this person…")
    expect(page.locator("dialog")).to_be_visible()
    check()
