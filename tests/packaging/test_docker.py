"""The files in docker/, as far as they can be tried without a Docker engine."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

from agenthint_proxy.config.keys import Config
from benchmarks.processes import ROOT, free_port, peer
from benchmarks.team_stack import SERVICES
from tests.support.world import until

pytestmark = pytest.mark.packaging
DOCKERFILE = ROOT / "docker/Dockerfile"


def needs(program):
    return peer(program) or pytest.skip(f"{program} is not installed")


def test_hadolint_finds_nothing():
    files = [DOCKERFILE, ROOT / "docker/team/router.Dockerfile"]
    done = subprocess.run([needs("hadolint"), *files], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_the_compose_file_is_valid_and_publishes_on_loopback_only():
    argv = [needs("docker-compose"), "-f", ROOT / "docker/compose.yaml", "config", "--format", "json"]
    assert "AGENTHINT_UPSTREAM" in subprocess.run(argv, capture_output=True, text=True).stderr
    resolved = subprocess.check_output(argv, env=os.environ | {"AGENTHINT_UPSTREAM": "http://gateway/v1"})
    proxy = json.loads(resolved)["services"]["agenthint-proxy"]
    assert ([port["host_ip"] for port in proxy["ports"]], proxy["read_only"]) == (["127.0.0.1"], True)


def test_the_manifest_is_a_native_sidecar_that_matches_the_image():
    [sidecar] = yaml.safe_load((ROOT / "docker/kubernetes.yaml").read_text())["spec"]["template"]["spec"][
        "initContainers"
    ]
    assert sidecar["restartPolicy"] == "Always"
    assert json.dumps(sidecar["startupProbe"]["exec"]["command"]) in DOCKERFILE.read_text()
    assert f"VOLUME {sidecar['volumeMounts'][0]['mountPath']}" in DOCKERFILE.read_text()


def test_the_replicas_compose_file_is_valid_and_publishes_no_way_round_its_load_balancer():
    argv = [
        needs("docker-compose"),
        "-f",
        ROOT / "docker/compose.replicas.yaml",
        "config",
        "--format",
        "json",
    ]
    needed = ("SERVER_1", "SERVER_2", "AGENTHINT_READ_TOKEN", "AGENTHINT_EVENTS_TOKEN")
    resolved = subprocess.check_output(argv, env=os.environ | dict.fromkeys(needed, "given"))
    services = json.loads(resolved)["services"]
    published = {(name, port["host_ip"]) for name, each in services.items() for port in each.get("ports", ())}
    assert published == {(name, "127.0.0.1") for name in ("balancer", "prometheus", "grafana")}
    assert all(
        Path(each["source"]).is_file() for service in services.values() for each in service.get("volumes", ())
    )
    assert services["balancer"]["stop_grace_period"] == services["agenthint-proxy"]["stop_grace_period"]


def test_the_replicas_manifest_has_the_configuration_and_the_router_of_the_compose_file():
    found = {
        (each["kind"], each["metadata"]["name"]): each
        for each in yaml.safe_load_all((ROOT / "docker/kubernetes.replicas.yaml").read_text())
    }
    assert (
        found["ConfigMap", "agenthint-proxy"]["data"]["proxy.json"]
        == (ROOT / "docker/team/proxy.json").read_text()
    )
    [router] = found["Deployment", "router"]["spec"]["template"]["spec"]["containers"]
    flags = [
        [word for word in words if "://" not in word]
        for words in (router["args"], SERVICES["router"]["command"].split())
    ]
    assert flags[0] == flags[1]
    scheduler = found["StatefulSet", "server"]["spec"]["template"]["spec"]["containers"][0]
    assert scheduler["args"] == SERVICES["scheduler-1"]["command"]


def test_the_replicas_manifest_matches_the_image_and_allows_a_whole_drain():
    deployment, service, budget, *_ = yaml.safe_load_all(
        (ROOT / "docker/kubernetes.replicas.yaml").read_text()
    )
    pod, limits = deployment["spec"]["template"], Config().limits
    [proxy] = pod["spec"]["containers"]
    assert (
        service["spec"]["selector"] == budget["spec"]["selector"]["matchLabels"] == pod["metadata"]["labels"]
    )
    assert f"EXPOSE {proxy['ports'][0]['containerPort']}" in DOCKERFILE.read_text()
    ready = proxy["readinessProbe"]
    assert ready["httpGet"]["path"] == "/agenthint/readyz"
    assert 1000 * ready["periodSeconds"] * ready["failureThreshold"] < limits.drain_delay_ms
    needed_ms = limits.drain_delay_ms + limits.shutdown_grace_ms + 10_000
    assert 1000 * pod["spec"]["terminationGracePeriodSeconds"] >= needed_ms


@pytest.mark.skipif(os.geteuid() != 0, reason="changing to the image's user needs root")
@pytest.mark.skipif(not Path("/usr/bin/python3").exists(), reason="needs a Python that any user can run")
async def test_the_images_steps_and_entry_point_run_as_its_user(provider, stack):
    root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    root.chmod(0o755)
    (root / "src").mkdir()
    (root / "python").symlink_to("/usr/bin/python3")
    text = re.sub(
        r"/opt/agenthint|/var/lib/agenthint", lambda path: f"{root}{path[0]}", DOCKERFILE.read_text()
    )
    steps = [line.split(" ", 1) for line in text.splitlines() if line and not line.startswith("#")]
    environment, image = {"PATH": f"{root}:/usr/bin:/bin"}, dict(steps)
    for instruction, rest in steps:
        if instruction == "COPY" and not rest.startswith("--from"):
            for name in rest.split()[:-1]:
                (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, root / "src" / name)
        elif instruction == "RUN":
            await asyncio.to_thread(
                subprocess.run, rest, shell=True, cwd=root / "src", env=os.environ | environment, check=True
            )
        elif instruction == "ENV":
            name, _, value = rest.partition("=")
            environment[name] = value.replace("$PATH", environment["PATH"])

    # Importing it reads the scripts, so this fails without them or without the extra.
    python = [root / "opt/agenthint/bin/python", "-I", "-c", "import agenthint_proxy.store.valkey.membership"]
    subprocess.run(python, check=True)

    # As that user, with no home, nothing but the volume can be written: the same as a read-only root.
    user, group = map(int, image["USER"].split(":"))
    environment |= {
        "AGENTHINT_UPSTREAM": provider.url,
        "AGENTHINT_PORT": str(port := free_port()),
        "AGENTHINT_CONTROL_TOKEN": "secret",
        "HOME": "/",
    }
    inside = {"env": environment, "user": user, "group": group, "extra_groups": [], "cwd": "/"}
    process = stack.enter_context(
        subprocess.Popen(json.loads(image["ENTRYPOINT"]) + json.loads(image["CMD"]), **inside)
    )
    stack.callback(process.kill)
    health_check = json.loads(image["HEALTHCHECK"].partition("CMD ")[2])
    await until(lambda: subprocess.run(health_check, **inside).returncode == 0)

    agent = {"OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1", "MODEL": "m", "OPENAI_API_KEY": "dummy"}
    await asyncio.to_thread(
        subprocess.run, [sys.executable, ROOT / "docker/example_agent.py"], env=agent, check=True
    )
    assert [each.counters for each in provider.received] == [(1, 0), (2, 0)]
    process.terminate()
    assert (await asyncio.to_thread(process.wait, 30), subprocess.run(health_check, **inside).returncode) == (
        0,
        1,
    )
    assert (Path(image["VOLUME"]) / "state.sqlite3").stat().st_uid == user
