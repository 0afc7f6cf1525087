"""Show the story: redrawn in place on a terminal, and as a log anywhere else."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from provisor.model.machines import Machine, Phase
from provisor.model.resources import CPU, MEMORY, PODS
from provisor.sandbox.demo.scene import Scene, phase_of

_GPU = "nvidia.com/gpu"
_PHASE_STYLES = {Phase.READY: "green", Phase.DRAINING: "magenta", Phase.TERMINATING: "red"}
# Each state's style, and its mark with and without Unicode.
_POD_MARKS = {"running": ("green", "●#"), "pending": ("yellow", "○o"), "gated": ("cyan", "◌.")}
_CHART_WIDTH = 48
_LOG_SECONDS = 2.0


class View:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._unicode = not console.options.ascii_only
        self._live: Live | None = None
        self._began = time.monotonic()
        self._bills: list[float] = []  # the highest of each second
        self._logged, self._logged_at = "", 0.0
        self._shown: tuple[Scene, int] | None = None
        self._tabled: set[str] = set()

    @contextmanager
    def showing(self) -> Iterator[None]:
        self._began = time.monotonic()
        if not self._console.is_interactive:
            yield
            return
        with Live(console=self._console, auto_refresh=False, transient=True) as self._live:
            yield

    @contextmanager
    def waiting(self, text: str) -> Iterator[None]:
        self.say(text, "dim")
        columns = TextColumn(""), SpinnerColumn("dots" if self._unicode else "line"), TimeElapsedColumn()
        quiet = not self._console.is_interactive
        with Progress(*columns, console=self._console, transient=True, disable=quiet) as clock:
            clock.add_task(text, total=None)
            yield

    def heading(self, title: str, text: str) -> None:
        self._console.print()
        self._console.print(Text(title, "bold"))
        self.say(text)

    def say(self, text: str, style: str = "") -> None:
        self._indented(Text(text, style))

    def command(self, line: str) -> None:
        if self._live and len(line) + 4 > self._console.width:
            line = " \\\n      -".join(line.rsplit(" -", 1))
        self._console.print(Text(f"  $ {line}", "cyan"), soft_wrap=True)

    def update(self, scene: Scene) -> None:
        elapsed = time.monotonic() - self._began
        if self._shown == (scene, int(elapsed)):
            return
        self._shown = scene, int(elapsed)
        self._bills += [scene.cost] * (int(elapsed) + 1 - len(self._bills))
        self._bills[-1] = max(self._bills[-1], scene.cost)
        if self._live:
            self._live.update(Padding(self._board(scene), (1, 0, 0, 2), expand=False), refresh=True)
        elif (line := _summary(scene)) != self._logged and elapsed - self._logged_at >= _LOG_SECONDS:
            self._logged, self._logged_at = line, elapsed
            self._console.print(Text(f"  {elapsed:3.0f} s  {line}"), soft_wrap=True)

    def conclude(self, scene: Scene, outcome: str) -> None:
        names = {machine.name for machine in scene.machines}
        if not self._live and names and names != self._tabled:
            self._tabled = names
            self._indented(self._machines(scene, len(names)))
        self.say(outcome, "bold green")

    def _indented(self, content: RenderableType) -> None:
        options = self._console.options.update_width(min(self._console.width, 100) - 2)
        for segments in self._console.render_lines(content, options, pad=False):
            line = Text.assemble("  ", *((part.text, part.style or "") for part in segments))
            line.rstrip()
            self._console.print(line)

    def _board(self, scene: Scene) -> Group:
        """As much as fits under the words of the current step."""
        lines = Table.grid(Column(style="bold"), Column(no_wrap=True), padding=(0, 2))
        for app, counts in scene.apps().items():
            marks = (
                (pair[not self._unicode] * counts[state], style)
                for state, (style, pair) in _POD_MARKS.items()
            )
            lines.add_row(app, Text.assemble(*marks, " ", (_counted(counts), "dim")))
        lines.add_row("bill", Text.assemble((self._chart(), "blue"), " ", (per_hour(scene.cost), "bold")))
        room = max(3, self._console.height - lines.row_count - 10)
        return Group(self._machines(scene, room), "", lines) if scene.machines else Group(lines)

    def _machines(self, scene: Scene, room: int) -> Table:
        table = Table(box=None, padding=(0, 1, 0, 0), header_style="dim")
        for header in ("PROVISIONER", "TYPE", "ZONE", "PHASE", "PODS", "CPU", "MEMORY", "GPU", "$/H"):
            table.add_column(header, justify="right" if header in ("PODS", "$/H") else "left", no_wrap=True)
        shown = scene.machines if len(scene.machines) <= room else scene.machines[1 - room :]
        if older := len(scene.machines) - len(shown):
            table.add_row(f"{older} more", style="dim")
        for machine in shown:
            table.add_row(*self._row(scene, machine))
        return table

    def _row(self, scene: Scene, machine: Machine) -> list[Text]:
        choice = machine.status.launched or machine.choices[0]
        used, room, phase = scene.used_on(machine), machine.status.allocatable, phase_of(machine)
        return [
            *map(Text, (machine.provisioner, choice.instance_type, choice.zone)),
            Text(f"{phase:11}", _PHASE_STYLES.get(phase, "yellow")),
            Text(str(used[PODS])),
            *(self._gauge(used[name], room[name]) for name in (CPU, MEMORY)),
            Text(f"{used[_GPU]}/{room[_GPU]}" if room[_GPU] else ""),
            Text(f"{choice.price:.2f}"),
        ]

    def _gauge(self, used: int, room: int) -> Text:
        share = used / room if room else 0.0
        if not self._live or not self._unicode:
            return Text(f"{share:4.0%}")
        full = round(5 * share)
        return Text.assemble(("━" * full, "green"), ("─" * (5 - full), "dim"), f"{share:4.0%}")

    def _chart(self) -> str:
        levels = " ▁▂▃▄▅▆▇█" if self._unicode else " _.-=+*%#"
        step = -(-len(self._bills) // _CHART_WIDTH)
        bills = [max(self._bills[at : at + step]) for at in range(0, len(self._bills), step)]
        top = max(bills) or 1.0
        return "".join(levels[max(1, round(8 * bill / top)) if bill else 0] for bill in bills)


def per_hour(cost: float) -> str:
    return f"${cost:.2f}/h"


def _summary(scene: Scene) -> str:
    pods = _counted(sum(scene.apps().values(), Counter()))
    phases = Counter(map(phase_of, scene.machines))
    machines = ", ".join(f"{phases[phase]} {phase.lower()}" for phase in Phase if phases[phase])
    return f"pods: {pods or 'none'}; machines: {machines or 'none'}; {per_hour(scene.cost)}"


def _counted(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[state]} {state}" for state in _POD_MARKS if counts[state])
