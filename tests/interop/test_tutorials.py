"""Runs the commands of the README and the tutorials, and checks the manual's links."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from conftest import BINARY, ROOT, read_csv

# A heredoc with its body, or a single line.
COMMAND_PATTERN = re.compile(r"^.*<<'EOF'\n(?:.*\n)*?EOF$|^\S.*$", re.MULTILINE)
MARKDOWN_PATHS = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*/README.md")])


@pytest.fixture
def run_commands(tmp_path):
    """Returns a function that runs shell commands beside a copy of the examples, and returns their outputs."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/phasewright").symlink_to(BINARY)
    environment = {**os.environ, "PATH": f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"}

    def run_command(command):
        process = subprocess.run(
            ["bash", "-c", command], env=environment, capture_output=True, text=True, timeout=600, check=False
        )
        expected_status = 1 if command.endswith("# exits 1") else 0
        assert process.returncode == expected_status, process
        return process.stdout

    return lambda commands: [run_command(command) for command in commands]


def read_tutorial_commands(name):
    text = (ROOT / "docs/tutorials" / name).read_text(encoding="utf-8")
    return COMMAND_PATTERN.findall("".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)))


def parse_percentages(label, outputs):
    """Returns the percentage of every summary row named `label`, in output order."""
    return [float(value) for value in re.findall(rf"^  {label} +([\d.]+)%", "".join(outputs), re.MULTILINE)]


def read_prose(path):
    """Returns a Markdown file's text without its fenced code blocks."""
    return re.sub(r"```.*?```", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)


def list_anchors(path):
    """Returns the anchors that GitHub generates for a Markdown file's headings."""
    headings = re.findall(r"^#+ (.*)$", read_prose(path), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_readme_commands_compile_a_chip_and_plates(run_commands):
    commands = re.findall(r"^    (phasewright .*)$", (ROOT / "README.md").read_text(encoding="utf-8"), re.MULTILINE)
    chip_accuracy, plate_accuracy = parse_percentages("Hardware accuracy", run_commands(commands))
    assert chip_accuracy > 88 and plate_accuracy > 97
    assert Path("out/fashion-mlp/report.html").is_file()
    assert len(list(Path("out/d2nn-mnist/masks").glob("layer_*.stl"))) == 5


def test_chip_tutorial_restores_accuracy_by_calibration(run_commands):
    outputs = run_commands(read_tutorial_commands("chip.md"))
    nominal, uncalibrated, predicted, calibrated = parse_percentages("Hardware accuracy", outputs)
    assert uncalibrated < 30
    assert min(nominal, predicted, calibrated) > 88
    assert all(Path("out/chip", name).is_file() for name in ("report.html", "chip.gds", "phases.csv"))


def test_ci_tutorial_fails_and_then_waives_the_loss_budget(run_commands):
    run_commands(read_tutorial_commands("ci-check.md"))
    test_cases = ElementTree.parse("check.xml").iter("testcase")
    assert [case.get("name") for case in test_cases if case.find("failure") is not None] == ["loss"]
    (sarif_run,) = json.loads(Path("check.sarif").read_text(encoding="utf-8"))["runs"]
    assert sarif_run["results"] == []
    assert len(sarif_run["properties"]["waived"]) == 1


def test_plates_tutorial_writes_every_part_to_print(run_commands):
    outputs = run_commands(read_tutorial_commands("plates.md"))
    assert parse_percentages("Hardware accuracy", outputs)[0] > 97
    layer_names = {f"layer_0{index}" for index in range(1, 6)}
    spacer_names = {f"spacer_0{index}" for index in range(6)}
    part_names = {path.stem for path in Path("out/plates/masks").glob("*.stl")}
    assert part_names == {"aperture", "object_0", *layer_names, *spacer_names}
    assert [row["spacers_per_rod"] for row in read_csv("out/plates/masks/distances.csv")] == ["1"] * 6
    assert Path("yield.html").is_file()


@pytest.mark.parametrize("path", MARKDOWN_PATHS, ids=lambda path: str(path.relative_to(ROOT)))
def test_relative_links_and_anchors_resolve(path):
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"\s]+)', read_prose(path)):
        relative_path, _, anchor = link.partition("#")
        target = path.parent / relative_path if relative_path else path
        assert target.exists(), link
        assert not anchor or anchor in list_anchors(target), link


def test_pages_named_in_source_files_exist():
    for pattern in ("src/**/*.*", "specs/*.yaml", "tests/interop/*.py", "examples/**/*.yaml"):
        for path in ROOT.glob(pattern):
            for page in re.findall(r"\bdocs/[\w/-]+\.md", path.read_text(encoding="utf-8", errors="replace")):
                assert (ROOT / page).is_file(), f"{path}: {page}"
