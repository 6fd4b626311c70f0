"""The plug-ins as `setup --plugin` prints them, run by Node with a stand-in for their agent."""

import asyncio
import os
import shutil
import subprocess

import pytest

from tests.support.world import run_command

HOSTS = {
    "pi": """
        const handlers = {}, sessionManager = { getSessionId: () => "s" };
        plugin({ on: (name, handler) => (handlers[name] = handler) });
        handlers.agent_settled({}, { sessionManager });
        await handlers.before_provider_headers({ headers }, { sessionManager });""",
    "opencode": """
        const handlers = await plugin();
        await handlers.event({ event: { type: "session.idle", properties: { sessionID: "s" } } });
        await handlers["chat.headers"]({ sessionID: "s" }, { headers });""",
}


@pytest.mark.skipif(not shutil.which("node"), reason="node is not on PATH")
@pytest.mark.parametrize("agent", HOSTS)
@pytest.mark.parametrize("address", ["http://{}/v1/", "{}\n"], ids=["base_url", "no_scheme"])
async def test_a_printed_plug_in_stands_alone_and_takes_a_base_url(world, tmp_path, agent, address):
    await world.event("session_start", session_id="s")
    (tmp_path / "copy.mjs").write_text((await run_command("setup", agent, "--plugin")).stdout)
    script = f"""
        const [plugin, ...others] = Object.values(await import("./copy.mjs")), headers = {{}};
        {HOSTS[agent]}
        console.log(others.length, headers["X-Agent-Session"]);"""
    done = await asyncio.to_thread(
        subprocess.run,
        ["node", "--input-type=module", "-e", script],
        env=os.environ | {"AGENTHINT_URL": address.format(world.url.removeprefix("http://"))},
        cwd=tmp_path,
        capture_output=True,
    )
    assert (done.stdout, world.provider.received) == (b"0 s\n", [])
    assert await world.state("s") == ("pause", "human_input")
