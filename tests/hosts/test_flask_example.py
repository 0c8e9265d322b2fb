import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import requests

APP = ("gunicorn", "--threads", "8", "flask_app:app")


def bookings(folder):
    with closing(sqlite3.connect(folder / "chats.sqlite")) as db:
        return db.execute("SELECT * FROM bookings").fetchall()


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.get_by_role("button", name="Send").click()


def settled(page):
    page.wait_for_selector("form button:enabled", timeout=120_000)
    return page.locator("#log > div").all_inner_texts()


def test_the_page_shows_calls_and_waits_for_approval(host, page, tmp_path):
    with host(tmp_path, *APP) as url:
        page.goto(url)
        say(page, "What is the weather in Paris?")
        assert settled(page)[1:] == [
            'get_weather {"city":"Paris"}\nsunny, 21 C',
            "The tool says: sunny, 21 C.",
        ]
        assert "scripted" in page.inner_text("#model")
        say(page, "Book a hotel in <img/src=x>")
        page.get_by_role("button", name="Deny").click()
        assert settled(page)[-1] == "I did not do that."
        assert page.locator("img").count() == 0
        say(page, "Book a hotel in Oslo.")
        settled(page)
        assert bookings(tmp_path) == []
        page.get_by_role("button", name="Approve").click()
        assert settled(page)[-1] == "The tool says: booked."
        assert bookings(tmp_path) == [("Oslo", "127.0.0.1")]


def test_a_transcript_is_claimed_once_and_a_bad_request_does_not_spend_it(host, tmp_path):
    with host(tmp_path, *APP) as url, ThreadPoolExecutor(8) as pool:

        def post(ticket, **fields):
            return requests.post(f"{url}/turns", json={"ticket": ticket, **fields}, timeout=30)

        first = requests.post(f"{url}/chats", timeout=30).json()["ticket"]
        paused = post(first, prompt="Book a hotel in Rome")
        [call] = json.loads(paused.text.split("data: ")[-1].partition("\n")[0])["tool_calls"]
        ticket = paused.headers["X-Ticket"]
        bad = [{}, {"prompt": " "}, {"prompt": 5}, {"approve": {"other": True}}, {"approve": []}]
        assert {post(ticket, **fields).status_code for fields in bad} == {400}
        assert post(first, prompt="Hello").status_code == 409
        replies = pool.map(lambda _: post(ticket, approve={call["id"]: True}), range(8))
        assert sorted(reply.status_code for reply in replies) == [200] + [409] * 7
        assert bookings(tmp_path) == [("Rome", "127.0.0.1")]


@pytest.mark.xdist_group("live")
def test_the_page_works_with_a_real_model(host, page, tmp_path, live_model):
    with host(tmp_path, *APP, **live_model) as url:
        page.goto(url)
        say(page, "What is the weather in Paris?")
        _, call, answer = settled(page)
        assert call.startswith("get_weather") and "Paris" in call and "sunny" in answer
        assert page.inner_text("#model") == "llamacpp:smollm2"
        page.reload()
        say(page, "Book a hotel in Paris.")
        page.get_by_role("button", name="Approve").click(timeout=120_000)
        assert "booked" in settled(page)[1]
        assert bookings(tmp_path) == [("Paris", "127.0.0.1")]
