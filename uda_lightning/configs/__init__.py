"""The bundled recipes, overlays and suites."""

from pathlib import Path

BUNDLED = Path(__file__).parent


def bundled_names() -> list[str]:
    paths = sorted(BUNDLED.rglob("*.yaml"), key=lambda path: (len(path.parts), path))
    return [path.relative_to(BUNDLED).as_posix() for path in paths]
