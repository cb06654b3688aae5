"""Draws speed-ups over ONNX Runtime as an SVG bar chart."""

from html import escape
from pathlib import Path

COLOURS = ["#0b62c4", "#e08a00", "#8a8f98"]
LEFT, TOP, WIDTH, BAR, GAP = 110, 44, 480, 14, 12


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{BAR - 2}" fill="{colour}"/>'


def draw(path: Path, series: list[str], speed_ups: dict[str, dict[str, float]]) -> None:
    """`speed_ups` is by model and then by series. One that is missing did not run."""
    scale = WIDTH / max(value for row in speed_ups.values() for value in row.values())
    pitch = BAR * len(series) + GAP
    bottom = TOP + pitch * len(speed_ups)
    parts = [f'<path d="M{LEFT + scale:.0f} {TOP - 6}V{bottom}" stroke="#999" stroke-dasharray="3"/>']
    parts += [text(LEFT + scale, bottom + BAR, "ONNX Runtime's speed", "middle")]
    for place, (name, colour) in enumerate(zip(series, COLOURS, strict=True)):
        parts += [bar(LEFT + 110 * place, 12, BAR, colour), text(LEFT + 110 * place + 20, 22, name)]
        for number, row in enumerate(speed_ups.values()):
            y, length = TOP + pitch * number + BAR * place, scale * row.get(name, 0)
            label = f"{row[name]:.2f}x" if name in row else "does not compile"
            parts += [bar(LEFT, y, length, colour), text(LEFT + length + 5, y + 10, label)]
    parts += [text(LEFT - 8, TOP + pitch * (n + 0.5), model, "end") for n, model in enumerate(speed_ups)]
    size = f'width="{LEFT + WIDTH + 60}" height="{bottom + 2 * BAR}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    path.write_text("\n".join([head, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"]))
