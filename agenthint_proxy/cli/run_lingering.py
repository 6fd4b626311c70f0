"""Keeps the port of `run` alive for the daemons that its command has left, which still point at it.

A process of its own takes over the socket, and ends with the last of them. The CA has gone by then, so
https is only tunnelled.
"""

import asyncio
import dataclasses
import pickle
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

from agenthint_proxy.app import Proxy
from agenthint_proxy.cli import process
from agenthint_proxy.cli.terminal import say
from agenthint_proxy.config.loading import Settings
from agenthint_proxy.net.forwarding import Forwarding
from agenthint_proxy.telemetry.logs import Log

TIME_TO_END_S = 0.5  # for those that end with the command, such as its MCP servers
CHECK_EVERY_S = 2


def hand_over(settings: Settings, listening: socket.socket, forwarding: Forwarding, folder: Path) -> bool:
    """If there is a daemon. `folder` is then the new process's to delete."""
    if sys.platform == "win32":
        return False
    deadline = time.monotonic() + TIME_TO_END_S
    while (daemons := _pointing_at(forwarding)) and time.monotonic() < deadline:
        time.sleep(TIME_TO_END_S / 10)
    if not daemons:
        return False
    plain = {origin for origin in forwarding.model_origins if origin.scheme == "http"}
    forwarding = dataclasses.replace(forwarding, model_origins=plain, certify=None)
    successor = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[listening.fileno()],
        start_new_session=True,
    )
    assert successor.stdin
    with successor.stdin as pipe:
        pickle.dump((settings, listening.fileno(), forwarding, folder), pipe)
    say(f"process {successor.pid} keeps the proxy up for what the command left running (pid {daemons[0]})")
    return True


def _pointing_at(forwarding: Forwarding) -> list[int]:
    return [
        each.pid
        for each in psutil.process_iter(["environ"])
        if any(forwarding.password in value for value in (each.info["environ"] or {}).values())
    ]


async def _linger(settings: Settings, descriptor: int, forwarding: Forwarding, folder: Path) -> None:
    try:
        async with Proxy(settings, Log(), forwarding=forwarding).serving(socket.socket(fileno=descriptor)):
            while await asyncio.to_thread(_pointing_at, forwarding):
                await asyncio.sleep(CHECK_EVERY_S)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    process.run(_linger(*pickle.load(sys.stdin.buffer)), Log())
