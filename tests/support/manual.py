"""Run the manual's examples as they are written, but smaller."""

import re
import shlex
from pathlib import Path

from tests.support import ROOT


def blocks(page, language, smaller=()):
    text = (ROOT / "docs" / page).read_text().replace("\\\n", " ")
    found = re.findall(rf"```{language}\n(.*?)```", text, re.S)
    for old, new in dict(smaller).items():
        assert any(old in block for block in found), old
        found = [block.replace(old, new) for block in found]
    assert found
    return found


def follow_commands(cli, page, smaller):
    outputs = []
    for command in "".join(blocks(page, "sh", smaller)).splitlines():
        outputs.append(cli(*shlex.split(command, comments=True)[1:]))
        assert outputs[-1].code == 0, f"{command}\n{outputs[-1].err}"
    return outputs


def follow_python(page, smaller=()):
    """A block that opens with a file's name is saved as that file. Return the variables."""
    variables = {}
    for block in blocks(page, "python", smaller):
        if file := re.match(r"# (\w+\.py)\n", block):
            Path(file[1]).write_text(block)
        else:
            exec(compile(block, page, "exec"), variables)
    return variables
