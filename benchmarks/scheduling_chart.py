"""Draws the scheduling benchmark's results: for each server, how many agents had finished by when."""

from html import escape

PANEL_WIDTH, HEIGHT = 280, 250
LEFT, PLOT_WIDTH, TOP, PLOT_HEIGHT = 30, 225, 84, 136
# These can be read on a light page and on a dark one.
GREY, BLUE = "#7d8590", "#2f81f7"
LINES = {
    "direct": f'stroke="{GREY}" stroke-width="2"',
    "vllm-router": 'stroke="#d4820a" stroke-width="1.5" stroke-dasharray="4 3"',
    "--schedule": f'stroke="{BLUE}" stroke-width="3"',
}
LEGEND = {
    "--schedule": "serve --schedule",
    "vllm-router": "vllm-router, given ids and the size",
    "direct": "direct",
}


def draw(panels):
    """`panels` has, by title and then by arm, the seconds at which the agents ended, in order."""
    width, arms = PANEL_WIDTH * len(panels), next(iter(panels.values()))
    parts = [text(LEFT, 18, "Agents finished", 'font-size="15" font-weight="600"')]
    x = 200
    for arm in filter(arms.__contains__, LEGEND):
        parts += [f'<path d="M{x} 14h22" {LINES[arm]}/>', text(x + 28, 18, LEGEND[arm])]
        x += 60 + 6 * len(LEGEND[arm])
    for number, (title, endings) in enumerate(panels.items()):
        parts += [f'<g transform="translate({number * PANEL_WIDTH + LEFT})">', *panel(title, endings), "</g>"]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {max(width, x)} {HEIGHT}" role="img" '
        f'font-family="system-ui, sans-serif" font-size="12" fill="{GREY}">\n'
        "<title>Agents finished over time, with and without scheduling</title>\n"
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def panel(title, endings):
    longest, agents = max(each[-1] for each in endings.values()), len(endings["direct"])
    bottom = TOP + PLOT_HEIGHT

    def x(seconds):
        return round(PLOT_WIDTH * seconds / longest, 1)

    yield text(0, TOP - 32, title, 'font-size="13" font-weight="600"')
    yield f'<path d="M0 {TOP}h{PLOT_WIDTH}M0 {bottom}h{PLOT_WIDTH}" stroke="{GREY}" stroke-opacity="0.35"/>'
    yield text(-6, TOP + 4, agents, 'text-anchor="end"')
    yield text(-6, bottom + 4, 0, 'text-anchor="end"')
    for arm, times in endings.items():
        points = [(0, bottom), (x(times[0]), bottom)]
        points += [(x(at), bottom - PLOT_HEIGHT * done / agents) for done, at in enumerate(times, 1)]
        listed = " ".join(f"{across},{down:.1f}" for across, down in points)
        yield f'<polyline points="{listed}" fill="none" stroke-linejoin="round" {LINES[arm]}/>'
    for arm, colour in (("direct", GREY), ("--schedule", BLUE)):
        if times := endings.get(arm):
            style = f'text-anchor="middle" font-weight="600" fill="{colour}"'
            yield text(x(times[-1]), TOP - 7, f"{times[-1]:.0f} s", style)
    yield text(PLOT_WIDTH / 2, bottom + 18, "time", 'text-anchor="middle"')


def text(x, y, words, style=""):
    return f'<text x="{x}" y="{y}" {style}>{escape(str(words))}</text>'
