"""Whether a point is online, and what is kept of its messages. The server's state runs here, without HTTP."""

import json
from types import SimpleNamespace

import pytest

from meterlake.core.clock import to_instant
from meterlake.formats import messages
from meterlake.frames.keys import SEPARATOR
from meterlake.service import app_state, readings
from meterlake.service.streams import Channel

pytestmark = pytest.mark.slow

NOON = "2024-03-04 12:00"


@pytest.fixture
def site(new_site, monkeypatch):
    """The spool is taken in only by `site.run()`."""
    monkeypatch.setattr(app_state, "Builder", lambda *_: SimpleNamespace(close=lambda: None))
    monkeypatch.setattr(app_state.AppState, "_tick", lambda _: None)
    site = new_site("*,*,T,Inst,600\nB,retained,T,Inst,600\n*,*,alarm,text,", columns="collect_cycle")
    site.now = NOON
    site.section("serve", spool="spool")
    site.run()
    return site


def send(state, text, **fields):
    payload = text if isinstance(text, bytes) else text.encode()
    return state.receive(
        [
            (
                payload,
                {"receiverId": "gate", "channelType": Channel.MQTT.value, "decoder": "iot", "building": "B"} | fields,
            )
        ]
    )


def values(state, *meters, at=NOON):
    keys = [SEPARATOR.join(("B", meter, "T")) for meter in meters]
    who = SimpleNamespace(app_state=state, grant=SimpleNamespace(sees=lambda *_: True, buildings=[]))
    found = state.present.read(readings.current_keys(who, keys), to_instant(at, "Asia/Shanghai"))
    return [one[1] if isinstance(one, tuple) else None for one in found]


def publish(site, state):
    state.segments.seal()
    site.run()
    state.refresh()


def test_being_online_goes_by_arrival_and_ends_with_an_empty_report(site):
    meters, expected = ("slow", "fast", "empty", "untimed", "back", "retained"), [1, 2, None, None, 5, None]
    pushed = []
    with app_state.AppState(site.workspace, 0) as state:
        state.watchers.add(lambda news: pushed.extend(news.value))
        send(state, "20240304080000;slow;T;1&20240304200000;fast;T;2&20240304115900;empty;T;3")
        send(state, "20240304115900;untimed;T;4&20240304115900;back;T;5&20240304115930;back;T;")
        send(state, "20240304080000;retained;T;6", retained=True)
        send(state, "20240304070000;empty;T;")
        send(state, json.dumps({"meter": "untimed", "funcid": "T", "data": None}), decoder="json")
        send(state, "20240304115900;back;T;5")
        assert pushed == [3, 2, 1, 5, 4, None, 6, None, None, 5]
        assert values(state, *meters) == expected
    with app_state.AppState(site.workspace, 0) as restarted:
        assert values(restarted, *meters) == expected
    publish(site, state)
    with app_state.AppState(site.workspace, 0) as restarted:
        assert values(restarted, *meters) == expected
        assert values(restarted, *meters, at="2024-03-04 12:21") == [None] * 6
    online = "SELECT meter FROM original_present WHERE NOT stale ORDER BY 1"
    assert site.column(online) == ["back", "fast", "slow"]
    site.now = "2024-03-04 13:00"
    site.load([("empty", "T", "2024-03-04 12:59", 7)])
    assert site.column(online) == ["empty"]


def test_present_values_follow_a_rename(site):
    with app_state.AppState(site.workspace, 0) as state:
        send(state, "20240304080000;old;T;1&20240304080000;old;alarm;hot")
        publish(site, state)
        send(state, "20240304080000;old;alarm;")
        publish(site, state)
        send(state, "20240304081000;old;T;2")
        site.project.rename("B/old", "B/new", reason="typo")
        state.refresh()
        assert values(state, "new", "old") == [2, 2]
        send(state, "20240304082000;old;T;3")
        assert values(state, "new") == [3]
        assert [key.split(SEPARATOR)[1] for key in state.present.keys("B", 0, 10)] == ["new", "new", "retained"]
    assert site.rows("SELECT meter, funcid, stale FROM original_present ORDER BY 2") == [
        ("new", "T", False),
        ("new", "alarm", True),
    ]


def test_an_encoding_is_applied_and_receiver_fields_can_be_queried(site):
    gbk = {messages.ENCODING: "gb18030", "topic": "meters/1", "channelType": 2}
    uniform = {"receiverId": "气象站", "receiveTime": 1709481600000, "payload": "20240304110000;水表;T;2"}
    with app_state.AppState(site.workspace, 0) as state:
        send(state, "20240304100000;一;T;1".encode("gbk"), **gbk)
        send(state, b"\xff", **gbk)
        send(state, json.dumps(uniform, ensure_ascii=False).encode("gbk"), **gbk)
        publish(site, state)
    query = """SELECT meter, receiver_id, topic, channel_type, epoch(arrived_at) - epoch(receive_time)
        FROM original_messages AS message LEFT JOIN original
            ON original.delivery_id = message.delivery_id AND original.line BETWEEN message.line AND last_line
        ORDER BY message.line"""
    expected = [
        ("一", "gate", "meters/1", 2, 0),
        (None, "gate", "meters/1", 2, 0),
        ("水表", "气象站", "meters/1", 2, 43200),
    ]
    assert site.rows(query) == expected
    delivery = site.one("SELECT delivery_id FROM deliveries")
    site.project.replay(delivery)
    assert site.rows(query) == expected
    site.project.withdraw(delivery)
    assert site.rows(query) == site.rows("FROM point_reports") == []
