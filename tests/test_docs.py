"""The commands, manifests, code and links of the README and the manual are real."""

import importlib
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import typer
import yaml

from provisor.api.files import load
from provisor.cli.main import COMMANDS, app
from provisor.model.reasons import Code
from provisor.policy.decide import decide
from tests.api.samples import pod, save
from tests.manual import PAGES, ROOT, blocks

OFFLINE = ("plan", "explain", "simulate", "import", "iam-policy")


def each_block(language):
    return [pytest.param(text, id=place) for place, text in blocks(language)]


def invocations(text):
    """The arguments of each `provisor` command in some shell."""
    for line in text.replace("\\\n", " ").splitlines():
        if found := re.search(r"(?:^|[|(] ?|\$ )provisor ([^|>)]*)", line):
            yield shlex.split(found[1], comments=True)


SHOWN = {
    tuple(each): place for place, text in (*blocks("sh"), *blocks("console")) for each in invocations(text)
}


def needs_only_the_checkout(arguments):
    files = [each for each in arguments if each == "-" or re.search(r"\.(ya?ml|json|csv|gz)$", each)]
    live = "--cluster" in arguments or (arguments[0] == "explain" and not files)
    return arguments[0] in OFFLINE and not live and all((ROOT / each).exists() for each in files)


def run(*argv, cwd=ROOT, **options):
    return subprocess.run(argv, cwd=cwd, capture_output=True, text=True, timeout=600, **options)


@pytest.mark.parametrize("arguments", SHOWN, ids=" ".join)
def test_a_command_that_is_shown_has_those_flags(arguments):
    command, words = typer.main.get_command(app), list(arguments)
    while words and hasattr(command, "get_command") and not words[0].startswith("-"):
        command = command.get_command(None, words.pop(0))
        assert command, SHOWN[arguments]
    known = {name for each in command.params for name in (*each.opts, *each.secondary_opts)}
    assert {each.partition("=")[0] for each in words if re.match("--?[a-z]", each)} <= known | {"--help"}


def test_every_command_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    assert [name for name in COMMANDS if f"provisor {name}" not in manual] == []


@pytest.mark.parametrize("arguments", list(filter(needs_only_the_checkout, SHOWN)), ids=" ".join)
def test_a_command_that_needs_no_cluster_runs(arguments, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    done = run(sys.executable, "-m", "provisor", *arguments, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout


@pytest.mark.parametrize("text", each_block("yaml"))
def test_a_manifest_that_is_shown_is_read_without_a_problem(text, tmp_path):
    documents = [each for each in yaml.safe_load_all(text) if each]
    assert documents
    if all("apiVersion" in each and "metadata" in each and each["kind"] != "FakeCloud" for each in documents):
        (tmp_path / "shown.yaml").write_text(text)
        snapshot = load([tmp_path / "shown.yaml"]).snapshot
        ours = (*snapshot.provisioners, *snapshot.groups, *snapshot.queues)
        assert [each.problem for each in ours if each.problem] == []


def test_each_recipes_provisioner_buys_for_a_pod(tmp_path):
    shown = [text for place, text in blocks("yaml") if place.startswith("recipes") and "Provisioner" in text]
    assert shown
    for text in shown:
        (tmp_path / "recipe.yaml").write_text(text)
        tolerant = save(tmp_path, pod(tolerations=[{"operator": "Exists"}]))
        assert decide(load([tmp_path / "recipe.yaml", tolerant]).snapshot).plan.placements, text


def test_the_python_example_runs():
    [example] = [text for place, text in blocks("python") if place.startswith("python.md")]
    done = run(sys.executable, "-c", example)
    assert "per hour" in done.stdout, done.stderr


def test_the_public_names_exist():
    rows = re.findall(
        r"^\| `(provisor[\w.]*)` \|([^|]*)\|", (ROOT / "docs/python.md").read_text(), re.MULTILINE
    )
    assert rows
    for module, names in rows:
        missing = [
            name
            for name in re.findall(r"`(\w+)`", names)
            if not hasattr(importlib.import_module(module), name)
        ]
        assert not missing, module


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, _, anchor in (each.partition("#") for each in re.findall(r"\]\(([^):]+)\)", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_shell_completes_commands_and_flags():
    def offered(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(len(line.split()) - 1)}
        done = run(sys.executable, "-m", "provisor", env={"_PROVISOR_COMPLETE": "complete_bash", **words})
        return done.stdout.split()

    assert offered("provisor sim") == ["simulate"]
    assert offered("provisor plan --rep") == ["--repack"]


def test_every_reason_code_is_explained_and_no_other():
    rows = [
        line.split("|")[1] for line in (ROOT / "docs" / "reasons.md").read_text().splitlines() if "|" in line
    ]
    assert {code for row in rows for code in re.findall(r"`(\w+)`", row)} == set(Code)
