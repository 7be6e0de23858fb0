"""Quotes, commas, newlines and terminal escapes in a user's text alter nothing around it."""

import json
from pathlib import Path

import pytest

from harness import bind, tmpfs

TRICKY = "a\"b'c,ro=1\\ \n\rlevel=error \x1b[2J\x9b%s{}"


@pytest.mark.parametrize("format", ["text", "json"])
def test_text_cannot_forge_a_log_line(bundle, runtime, tmp_path, format):
    runtime.flags += ["--log", tmp_path / "log", "--log-format", format]
    bundle.mounts.append(bind(f"/{TRICKY}", "/data"))
    message = bundle.refused("mounts[4]").stderr
    [line] = (tmp_path / "log").read_text().splitlines()
    assert (line + message.strip()).isprintable()
    if format == "json":
        assert sorted(json.loads(line)) == ["level", "msg", "time"]
    else:
        assert line.replace("\\\\", "").replace('\\"', "").count('"') == 4


def test_text_cannot_forge_a_table_a_state_or_a_mount_option(bundle, runtime):
    bundle.path = bundle.path.rename(bundle.path.with_name(f"bundle{TRICKY}"))
    bundle.annotations[TRICKY] = TRICKY
    bundle.config["hostname"] = TRICKY
    bundle.mounts.append({**tmpfs(f"/{TRICKY}"), "source": TRICKY})
    container = bundle.start(["sh", "-c", "sleep 3600; true", TRICKY])
    state = container.state()
    assert (state["bundle"], state["annotations"]) == (str(bundle.path), {TRICKY: TRICKY})
    table = runtime("list").stdout.split("\n")
    assert len(table) == 3 and "".join(table).isprintable()
    for words in (["ps", container.id], ["inspect", container.id],
                  ["validate", "--plan", bundle.path]):
        assert runtime(*words).stdout.replace("\n", "").isprintable()
    assert container.exec(["hostname"]).stdout == TRICKY + "\n"
    last = Path(f"/proc/{container.pid}/mountinfo").read_bytes().split(b"\n")[-2]
    assert last.split(b" ")[5].startswith(b"rw")
