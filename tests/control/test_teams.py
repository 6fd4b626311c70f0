"""Usage by team: labels in the log, export and metrics, and the tenant that `setup` gives an agent."""

import csv
import io
import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

import agenthint_proxy
from agenthint_proxy.config.errors import ConfigError
from agenthint_proxy.config.loading import validate
from agenthint_proxy.store import call_queries
from agenthint_proxy.telemetry import counters
from tests.control.test_operating import exposition
from tests.support.wire import Said
from tests.support.world import JSON, run_command, until

LABELS = {"team": "X-Team", "step": "X-Step"}
ODD = '=1+1 "a\\b" <img src=x>'


async def output_tokens(world):
    return {
        (sample.labels["team"], sample.labels["step"]): sample.value
        for family in text_string_to_metric_families(await exposition(world))
        for sample in family.samples
        if sample.name == "agenthint_tokens_total" and sample.labels["direction"] == "output" and sample.value
    }


async def spend(world, tokens, **labels):
    headers = {LABELS[name]: value for name, value in labels.items()}
    return await world.send(answer=Said("Done.", output_tokens=tokens), headers=headers)


async def test_labels_are_kept_with_each_call_and_stay_text(start):
    world = await start(labelHeaders=LABELS)
    assert (await spend(world, 5, team="search", step="7")).headers["X-Team"] == "search"
    await spend(world, 7, team=ODD)
    await spend(world, 11)
    await world.send(answer=Said("Done.", output_tokens=13), headers={"X-Agent-Hint": "own", "X-Team": ODD})

    labels = [call["labels"] for call in (await world.get("/calls"))["calls"]]
    assert labels == [{"team": "search", "step": "7"}, {"team": ODD}, {}, {"team": ODD}]
    assert await output_tokens(world) == {("search", "7"): 5, (ODD, ""): 20, ("", ""): 11}
    exported = await run_command("export", "--format", "csv", "--url", world.url)
    assert [(row["team"], row["step"]) for row in csv.DictReader(io.StringIO(exported.stdout))] == [
        ("search", "7"),
        (f"'{ODD}", ""),
        ("", ""),
        (f"'{ODD}", ""),
    ]


async def test_the_report_adds_up_by_a_label_however_many_values_it_has(start, monkeypatch):
    async def rows(by, *place):
        report = json.loads((await run_command("report", "--json", "--by", by, *place)).stdout)
        assert sum(row["input_tokens"] for row in report["by"]) == report["input_tokens"]
        return {row["value"]: (row["calls"], row["output_tokens"]) for row in report["by"]}

    world = await start(labelHeaders=LABELS)
    for tokens, labels in ((5, {"team": "ads"}), (7, {"team": ODD}), (11, {"team": "ads"}), (13, {})):
        await spend(world, tokens, **labels)
    by_team = {"ads": (2, 16), ODD: (1, 7), None: (1, 13)}
    assert await rows("team", "--url", world.url) == by_team
    assert await rows("upstream", "--url", world.url) == {"default": (4, 36)}
    monkeypatch.setattr(call_queries, "VALUES_KEPT_APART", 1)
    assert [(row["value"], row["calls"]) for row in (await world.get("/report?by=team"))["by"]] == [
        ("ads", 2),
        (None, 1),
        ("(other)", 1),
    ]
    await world.stop()
    assert await rows("team") == by_team
    assert (await run_command("report", "--by", "team")).stdout.splitlines()[-3].split()[::6] == ["2", "ads"]
    assert "No call has the label teem" in (await run_command("report", "--by", "teem")).stderr
    assert (await run_command("report", "--by", "x') --")).returncode == 2


@pytest.mark.parametrize("query", ["/report?by=a.b", "?failed=maybe", "?label=team", "?label=a.b=c"])
async def test_a_bad_question_is_refused(world, query):
    async with world.http.get(f"{world.url}/agenthint{query}") as response:
        assert response.status == 400


async def test_long_values_stay_apart_and_a_key_is_not_kept(start):
    world = await start(labelHeaders=LABELS)
    key = "sk-proj-" + "Canary1" * 6
    for team in ("x" * 100 + "a", "x" * 100 + "b", "x" * 5000, key, f"Bearer {key}", "a\tb"):
        await spend(world, 1, team=team)
    kept = {team for team, _ in await output_tokens(world)}
    assert (len(kept), max(map(len, kept)), all(map(str.isprintable, kept))) == (6, 64, True)
    assert "Canary" not in json.dumps(await world.get("/calls"))


async def test_the_metrics_stay_bounded_and_still_add_up(start, monkeypatch):
    monkeypatch.setattr(counters, "VALUES_OF_A_LABEL", 2)
    monkeypatch.setattr(counters, "LABEL_COMBINATIONS", 5)
    world = await start(labelHeaders=LABELS)
    for team, step in ("a1", "a2", "a3", "a4", "b1", "b2", "c5"):
        await spend(world, 1, team=team, step=step)
    assert await output_tokens(world) == {
        ("a", "1"): 1,
        ("a", "2"): 1,
        ("a", "(other)"): 2,
        ("b", "1"): 1,
        ("(other)", "(other)"): 2,
    }


@pytest.mark.parametrize(
    "header",
    ["authorization", "X-Api-Key", "api_key", "x-goog-api-key", "Cookie", "X-Auth-Token", "Helicone-Auth"],
)
def test_a_header_that_carries_a_key_is_no_label(header):
    with pytest.raises(ConfigError, match=r"labelHeaders\.team: this header carries a key"):
        validate({"labelHeaders": {"team": header}})


@pytest.mark.parametrize("names", [["my-team"], ["model"], ["direction"], list("abcdefghi")])
def test_a_label_needs_a_name_that_the_metrics_and_the_report_can_take(names):
    with pytest.raises(ConfigError, match="labelHeaders"):
        validate({"labelHeaders": dict.fromkeys(names, "X-Auth-Request-User")})


def test_from_python_a_label_keeps_its_name():
    with agenthint_proxy.start("http://localhost:1", label_headers={"run_id": "X-Run"}) as proxy:
        assert proxy.status()["labels"] == ["run_id"]


async def test_with_log_calls_each_record_is_a_line_of_the_log(serve, config_file):
    world = await serve(
        "--config", config_file({"logCalls": True, "logLevel": "debug", "labelHeaders": LABELS})
    )
    await spend(world, 5, team=ODD)
    await world.send(b"not JSON", answer=400)
    records = (await world.get("/calls"))["calls"]
    await until(lambda: records[-1]["id"] in world.output())
    lines = [line for line in map(json.loads, world.output().splitlines()) if line["event"] == "call"]
    assert [{name: line[name] for name in records[0]} for line in lines] == records


@pytest.mark.parametrize("may_read", [True, False])
async def test_setup_puts_the_tenant_of_the_hooks_on_model_calls(start, monkeypatch, may_read):
    monkeypatch.setenv("AGENTHINT_READ_TOKEN", "reads")
    world = await start(tenantHeader="X-Team", labelHeaders={"team": "x-team"})
    environment = {"AGENTHINT_TENANT": "search", "AGENTHINT_READ_TOKEN": "reads" * may_read}
    printed = await run_command("setup", "claude", "--json", "--url", world.url, env=environment)
    name, value = json.loads(printed.stdout)["environment"]["ANTHROPIC_CUSTOM_HEADERS"].split(": ")
    assert name == ("X-Team" if may_read else "X-Agent-Tenant")

    sent = await world.send(headers={name: value, "X-Agent-Session": "s"})
    hook = {"hook_event_name": "SessionEnd", "session_id": "s"}
    async with world.post(hook, "/agenthint/hooks/claude-code", JSON | {"X-Agent-Tenant": "search"}):
        [session] = (await world.proxy.status.overview())["sessions"]
    assert (session["session_id"], session["state"]) == (sent.id, "finalize")
    assert "X-Agent-Tenant" not in sent.headers
    assert [row["value"] for row in (await world.proxy.calls.report(None, None, "team"))["by"]] == ["search"]
