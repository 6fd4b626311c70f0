import json
from pathlib import Path

import jsonschema
import pytest

from agenthint_proxy.config import loading
from agenthint_proxy.config.errors import ConfigError
from agenthint_proxy.config.keys import Config

ROOT = Path(__file__).parent.parent
PI_AGENTHINT_FILE = {
    "enabled": True, "agentType": "pi-agent", "suspendAfterMs": 90000, "humanApprovalWaitMs": 300000,
    "humanInputWaitMs": 60000, "cacheControl": True, "cacheTtlS": None, "priority": True, "prediction": True,
    "predictionWindow": 20, "predictionPolicy": "p90", "predictionMinSamples": 3, "strictPriority": True,
    "strictPriorityEnv": "PI_AGENTHINT_STRICT_PRIORITY",
    "reporting": {
        "enabled": False, "endpoint": "", "tokenEnv": "PI_AGENTHINT_TOKEN",
        "timeoutMs": 3000, "maxRetries": 2, "queueLimit": 64,
    },
}  # fmt: skip


def test_a_whole_pi_agenthint_file_loads_unchanged(config_file, monkeypatch):
    monkeypatch.setenv("PI_AGENTHINT_CONFIG", path := config_file(PI_AGENTHINT_FILE))
    loaded = loading.load()
    assert loaded.source == path
    assert loaded.config.model_dump(by_alias=True).items() >= PI_AGENTHINT_FILE.items()


@pytest.mark.parametrize(
    "content",
    [
        {},
        {"reporting": None, "predictionPolicy": None},
        {"reporting": {"maxRetries": 0}, "predictionPolicy": "p50", "predictionWindow": 5.0},
        b'\xef\xbb\xbf{\r\n  "priority": false\r\n}\r\n',
        '{"priority": false}'.encode("utf-16"),
    ],
)
def test_partial_files_and_files_saved_on_windows_load(config_file, content):
    written = content if isinstance(content, dict) else {"priority": False}
    loaded = loading.load(config_file(content), {"stateDir": "state"})
    assert loaded.config == Config.model_validate(written | {"stateDir": "state"})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"cacheTTL": 5}, "cacheTTL: unknown key, did you mean cacheTtlS?"),
        ({"suspend_after_ms": 5}, "did you mean suspendAfterMs?"),
        (
            {"reporting": {"endpiont": ""}},
            "reporting.endpiont: unknown key, did you mean reporting.endpoint?",
        ),
        ({"maxSessions": 5}, "did you mean limits.maxSessions?"),
        ({"enabled": "true"}, "enabled: must be a valid boolean"),
        ({"enabled": None}, "enabled: must be"),
        ({"predictionWindow": True}, "predictionWindow: must be a valid integer"),
        ({"predictionWindow": 0}, "predictionWindow: must be greater than or equal to 1"),
        ({"cacheTtlS": 1.5}, "cacheTtlS: must be a valid integer"),
        ({"cacheTtlS": 2**53}, "cacheTtlS: must be less"),
        ({"predictionPolicy": "p99"}, "predictionPolicy: must be 'mean', 'p50', 'p90' or 'max'"),
        ({"agentType": "  "}, "agentType: must be text that is not blank"),
        (rb'{"stateDir": "C:\temp"}', "stateDir: must be a path with no space"),
        ({"stateDir": " ~/state"}, "stateDir: must be a path with no space"),
        ({"strictPriorityEnv": "1X"}, "strictPriorityEnv: must be the name of"),
        ({"reporting": {"enabled": True}}, "reporting.endpoint is required"),
        ({"reporting": {"endpoint": "ftp://user:secret@h"}}, "reporting.endpoint: must be an absolute http"),
        ({"reporting": []}, "reporting: must be a JSON object"),
        ({"router": "nginx"}, "router: must be one of vllm-router"),
        ({"allowedHosts": ["proxy.example:8787"]}, "allowedHosts.0: must be a host name"),
        (b'{"port": 1, "port": 2}', "port: given twice"),
        (b'{\n"port": 1,\n}', "invalid JSON at line"),
        (b'{"agentType": "caf\xe9"}', "not UTF-8"),
        (b"", "the file is empty"),
        (b"[]", "must hold one JSON object"),
        pytest.param(b"[" * 100_000, "nested too deeply", id="deep"),
        pytest.param(b" " * (1 << 21), "larger than 1 MiB", id="large"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(config_file, content, message):
    with pytest.raises(ConfigError) as refusal:
        loading.load(config_file(content))
    assert message in str(refusal.value)
    assert "secret" not in str(refusal.value)


def test_a_flag_beats_a_variable_which_beats_the_file(config_file, monkeypatch):
    monkeypatch.setenv("AGENTHINT_PORT", "2")
    monkeypatch.setenv("AGENTHINT_HOST", "::1")
    config = loading.load(
        config_file({"port": 1, "host": "0.0.0.0", "upstream": "http://h"}), {"port": 3}
    ).config
    assert (config.port, config.host, config.upstream) == (3, "::1", "http://h")


def test_the_example_loads_and_the_schema_is_current():
    schema = json.loads((ROOT / "config.schema.json").read_text())
    assert schema == Config.model_json_schema(), "see docs/architecture.md for the command that writes it"
    assert loading.load(str(ROOT / "config.example.json")).config.json_schema
    for valid in (
        json.loads((ROOT / "config.example.json").read_text()),
        PI_AGENTHINT_FILE,
        {"reporting": None},
    ):
        jsonschema.validate(valid, schema)
    for invalid in ({"predictionWindow": 0}, {"nonsense": 1}, {"router": "nginx"}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(invalid, schema)


def test_the_manual_explains_every_key():
    manual = (ROOT / "docs/configuration.md").read_text()
    defaults = Config().model_dump(by_alias=True)
    keys = [
        *defaults,
        *(key for section in defaults.values() if isinstance(section, dict) for key in section),
    ]
    assert [key for key in keys if f"{key}`" not in manual] == []
