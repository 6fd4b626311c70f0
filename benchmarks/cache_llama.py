"""Makes each kind of change against real llama.cpp servers, and holds the lost tokens against their counters.

Run `python -m benchmarks.cache_llama`. It exits 1 if a row disagrees.
"""

import contextlib
import json
import re
import sys
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

from msgspec import convert

from agenthint_proxy.cache.explanation import Explanation
from benchmarks.cache_causes import describe
from benchmarks.processes import PROXY, ROOT, free_port, isolate, peer, server
from benchmarks.routing_agents import SYSTEM_PROMPT
from benchmarks.routing_model import ensure_model
from tests.support import wire
from tests.support.wire import Said, User

# The model's own template renders no tools and takes no parameters.
TEMPLATE = """\
{%- if tools %}<|im_start|>tools
{% for tool in tools %}{{ tool | tojson }}
{% endfor %}<|im_end|>
{% endif %}
{%- if effort %}Effort: {{ effort }}
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
SYSTEM = SYSTEM_PROMPT.replace("Read the code", "It is 09:59:58. Read the code")
TOOLS = ("read_file", "search", "edit_file")
HISTORY = [
    entry
    for step in range(4)
    for entry in (
        User(f"Test {step} of the billing package fails: the total is wrong."),
        Said("I will look."),
    )
] + [User("Go on.")]
GROWN = [*HISTORY, Said("I will look."), User("The export test fails too.")]
SUMMARISED = [User("A summary of the work so far: four tests of billing fail on a wrong total."), GROWN[-1]]
EDITED = [*GROWN[:2], User(GROWN[2].text.replace("fails", "failed")), *GROWN[3:]]
SHORT_LIFE = {"prompt_cache_retention": "1s"}
POLICY = "".join(f"Rule {number}: answer each ticket within {number + 2} hours.\n" for number in range(80))
ONE_SLOT = ["--parallel", 1, "--cache-ram", 0]
SERVERS = {
    "first": ONE_SLOT,
    "second": ONE_SLOT,
    "usual": [],
    "mended": ["--slot-prompt-similarity", 0, "--cache-ram", 1024],
}
TOLERANCE = 0.15  # the common text's tokens are estimated from its bytes

# What happens, the cause that it must get, and how the second call differs from one that only grew.
CASES = [
    ("The prompt only grows", "none", {}),
    ("Its JSON is written another way", "none", {"layout": {"indent": 2, "sort_keys": True}}),
    ("A parameter that the template ignores", "none", {"chat_template_kwargs": {"unused": 1}}),
    ("Another server", "upstream_changed", {"upstream": "second"}),
    ("Another model", "model_changed", {"model": "other"}),
    ("A summary replaces the history", "compaction", {"history": SUMMARISED}),
    ("Two tools swap places", "tools_reordered", {"tools": (TOOLS[0], TOOLS[2], TOOLS[1])}),
    ("A tool is added", "tools_changed", {"tools": (*TOOLS, "run_tests")}),
    ("A clock in the system prompt", "system_changed", {"system": SYSTEM.replace("09:59:58", "10:00:03")}),
    ("A word in the system prompt", "system_changed", {"system": SYSTEM.replace("alone,", "quickly,")}),
    ("A parameter that it renders", "parameter_changed", {"chat_template_kwargs": {"effort": "high"}}),
    ("A word in an earlier message", "history_edited", {"history": EDITED}),
    ("An earlier exchange is dropped", "history_edited", {"history": GROWN[:2] + GROWN[4:]}),
    ("A prompt that passes the proxy by takes the slot", "provider_missed", {"displaced": "directly"}),
    ("Another session takes the slot", "evicted", {"displaced": "by proxy"}),
    (
        "The same, past a lifetime that it ignores",
        "evicted",
        {"displaced": "by proxy", "both": SHORT_LIFE, "gap_s": 1.1},
    ),
    ("The same, on Messages", "evicted", {"displaced": "by proxy", "api": "messages"}),
    ("An earlier message, on Messages", "history_edited", {"history": EDITED, "api": "messages"}),
    ("An earlier message, on Responses", "history_edited", {"history": EDITED, "api": "responses"}),
]


def fetch(url, body=None, **layout):
    data = body and json.dumps(body, **layout).encode()
    with urllib.request.urlopen(
        urllib.request.Request(url, data, {"Content-Type": "application/json"})
    ) as reply:
        return reply.read().decode()


def request(api, history, system=SYSTEM, tools=TOOLS, **extra):
    body = wire.request(api, history, system, tools, **{"model": "main", "temperature": 0} | extra)
    for item in body.get("input", ()):
        item.pop("id", None)
    return body | {"max_output_tokens" if api == "responses" else "max_tokens": 20}


class Rig:
    def __init__(self, proxy, servers):
        self.proxy, self.servers = proxy, servers

    def computed(self, upstream, model):
        """The server's counter of the prompt tokens that it has evaluated. The proxy never sees it."""
        metrics = fetch(f"{self.servers[upstream]}/metrics?model={model}")
        return int(re.search(r"^llamacpp:prompt_tokens_total (\d+)", metrics, re.MULTILINE)[1])

    def call(self, session, api, body, upstream="first", layout=None):
        """The prompt's tokens, and how many of them the server evaluated."""
        before = self.computed(upstream, body["model"])
        url = f"{self.proxy}/u/{upstream}/s/{session}{wire.PATHS[api]}"
        usage = json.loads(fetch(url, body, **layout or {}))["usage"]
        tokens = usage.get("prompt_tokens") or usage["input_tokens"] + usage.get("cache_read_input_tokens", 0)
        return tokens, self.computed(upstream, body["model"]) - before

    def play(
        self,
        session,
        api="chat",
        history=GROWN,
        upstream="first",
        layout=None,
        displaced=False,
        gap_s=0,
        both=None,
        **change,
    ):
        earlier, _ = self.call(session, api, request(api, HISTORY, **both or {}))
        if displaced:
            base = self.servers["first"] if displaced == "directly" else f"{self.proxy}/u/first"
            fetch(base + wire.PATHS["chat"], request("chat", [User("Hello.")], None, ()))
        time.sleep(gap_s)
        tokens, computed = self.call(
            session, api, request(api, history, **change | (both or {})), upstream, layout
        )
        return self.explained(session), max(0, min(earlier, tokens) - (tokens - computed))

    def explained(self, session):
        calls = json.loads(fetch(f"{self.proxy}/agenthint/sessions/{session}"))["calls"]
        return convert(calls[-1]["cache"], Explanation)

    # Each of these is played as it goes wrong, and again with the remedy. It gives the last call's
    # explanation, and how many tokens the server evaluated for it.

    def tickets(self, name, mended):
        for number in (98, 112):
            ticket = f"This is ticket T-{number}. "
            system, task = (POLICY, ticket + "Go on.") if mended else (ticket + POLICY, "Go on.")
            _, computed = self.call(f"{name}-{number}", "chat", request("chat", [User(task)], system, ()))
        return self.explained(f"{name}-{number}"), computed

    def helper(self, name, mended):
        upstream = "mended" if mended else "usual"
        self.call(name, "chat", request("chat", HISTORY * 4), upstream)
        self.call(f"{name}-helper", "chat", request("chat", [User("Give this a title.")]), upstream)
        _, computed = self.call(name, "chat", request("chat", HISTORY * 4 + GROWN[-2:]), upstream)
        return self.explained(name), computed

    def reply(self, name, mended):
        history = [User(f"Tell a long story about a lighthouse ({name}).")]
        body = request("chat", history, None, (), ignore_eos=True) | {"max_tokens": 300}
        said = json.loads(fetch(f"{self.proxy}/u/first/s/{name}{wire.PATHS['chat']}", body))["choices"][0]
        text = said["message"]["content"]
        history += [Said(text if mended else text.replace(" ", "  ", 1)), User("Go on.")]
        _, computed = self.call(name, "chat", request("chat", history, None, ()))
        return self.explained(name), computed


def wait_for(rig, upstream, model):
    """A model is loaded when it is first asked for."""
    for _ in range(600):
        with contextlib.suppress(urllib.error.HTTPError):
            return rig.computed(upstream, model)
        time.sleep(0.1)
    sys.exit(f"llama-server did not load the model {model}")


@contextlib.contextmanager
def running(model):
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder, servers = Path(name), {}
        (folder / "template.jinja").write_text(TEMPLATE)
        for copy in ("main", "other"):
            (folder / f"{copy}.gguf").symlink_to(model)
        options = [
            "--models-dir",
            folder,
            "--chat-template-file",
            folder / "template.jinja",
            "--jinja",
            "--metrics",
        ]
        options += ["--threads", 1, "--ctx-size", 2048, "--no-warmup"]
        for upstream, own in SERVERS.items():
            port = free_port()
            stack.enter_context(server([peer("llama-server"), "--port", port, *options, *own], port))
            servers[upstream] = f"http://127.0.0.1:{port}"
        port, upstreams = free_port(), [f"--upstream={name}={url}/v1" for name, url in servers.items()]
        stack.enter_context(
            server([*PROXY, "serve", "--port", port, *upstreams], port, {"PYTHONPATH": str(ROOT)})
        )
        rig = Rig(f"http://127.0.0.1:{port}", servers)
        for upstream, copy in [("first", "other"), *[(upstream, "main") for upstream in SERVERS]]:
            wait_for(rig, upstream, copy)
        yield rig


def main():
    if not peer("llama-server"):
        sys.exit(
            "llama-server is missing: micromamba create -p .peers/llama -c conda-forge 'llama.cpp=*=cpu*'"
        )
    model, wrong = ensure_model(), []
    isolate()
    with running(model) as rig:
        print("| Change | Cause | Where | Lost tokens | By the server |\n|---|---|---|--:|--:|")
        for number, (name, cause, change) in enumerate(CASES):
            found, lost = rig.play(f"case-{number}", **change)
            print(
                f"| {name} | `{found.cause}` | {describe(found)} | {found.lost_tokens} | {lost} |", flush=True
            )
            if (found.cause, found.lost_tokens) != (cause, lost):
                wrong.append(f"{name}: expected {cause} and {lost} lost tokens")
        print("\n| Case | Cause | Lost tokens | Saved by the remedy | Cause then |\n|---|---|--:|--:|---|")
        for name, play, cause in (
            ("A ticket's id opens each session", rig.tickets, "prefix_not_shared"),
            ("A helper with the same opening comes between", rig.helper, "evicted"),
            ("A long reply comes back changed", rig.reply, "history_edited"),
        ):
            (found, computed), (mended, then) = (play(f"{play.__name__}-{at}", at) for at in range(2))
            print(
                f"| {name} | `{found.cause}` | {found.lost_tokens} | {computed - then} | `{mended.cause}` |"
            )
            is_close = abs((found.lost_tokens or 0) - computed + then) <= TOLERANCE * (computed - then)
            if found.cause != cause or not is_close or mended.lost_tokens:
                wrong.append(f"{name}: expected {cause}, and no loss with the remedy")
    sys.exit("\n".join(wrong) or None)


if __name__ == "__main__":
    main()
