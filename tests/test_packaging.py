import os
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import yaml

from tests.support import ROOT, require_program

pytestmark = pytest.mark.slow


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_the_installed_wheel_works_from_a_folder_with_the_same_package_names(
    tmp_path, folder, published, monkeypatch
):
    """The libraries are borrowed from this environment; our own code comes from the wheel alone."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create("env", symlinks=True)
    built = run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    assert built.returncode == 0, built.stderr
    pip = (sys.executable, "-m", "pip", "--python", "env/bin/python")
    installed = run(*pip, "install", "--no-deps", "--no-index", *tmp_path.glob("*.whl"))
    assert installed.returncode == 0, installed.stderr
    (site,) = Path("env/lib").glob("*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    for name in ("search", "spaces", "storage", "trainers"):
        Path(name).mkdir()
        Path(name, "__init__.py").write_text("raise SystemExit('imported from the folder')")
    options = ("--trials", "1", "--epochs", "1", "--workers", "1", "--device", "cpu")
    result = run("env/bin/search", "start", "--taxonomy", "reweighting", *options)
    assert result.returncode == 0, result.stderr
    assert "1 of 1 trials complete" in result.stdout
    options = ("--backbone", published("dinov2"), "--time", "1s", "--workers", "1")
    result = run("env/bin/search", "fit", folder, *options)
    assert result.returncode == 0, result.stderr
    assert Path("model.safetensors").exists()
    assert (site / "search/py.typed").exists()


def compose_config(**variables):
    environment = {"PATH": os.environ["PATH"], "COMPOSE_PROFILES": "gpu,cpu,cli"} | variables
    Path("empty.env").touch()
    files = ("-f", ROOT / "docker-compose.yml", "--env-file", Path("empty.env").absolute())
    return run(require_program("docker-compose"), *files, "config", env=environment)


def test_compose_has_no_default_password():
    for only in ("DASHBOARD_PASSWORD", "POSTGRES_PASSWORD"):
        result = compose_config(**{only: "x"})
        assert result.returncode != 0
        assert "copy .env.example" in result.stderr


def test_compose_keeps_ports_on_loopback_until_one_variable_opens_them():
    def addresses(**variables):
        result = compose_config(POSTGRES_PASSWORD="x", DASHBOARD_PASSWORD="y", **variables)
        assert result.returncode == 0, result.stderr
        # Compose 1 prints "- ADDRESS:PORT:PORT", later versions "host_ip: ADDRESS".
        return re.findall(r"(?:host_ip: |- (?=[\d.]+:))([\d.]+)", result.stdout)

    assert addresses() == ["127.0.0.1"] * 2
    assert addresses(BIND_ADDRESS="0.0.0.0") == ["0.0.0.0"] * 2


def test_compose_has_one_off_commands_with_and_without_gpus_that_keep_their_downloads():
    result = compose_config(POSTGRES_PASSWORD="x", DASHBOARD_PASSWORD="y")
    services = yaml.safe_load(result.stdout)["services"]
    on_gpus = services["search-gpu"]
    assert on_gpus.pop("deploy") == services["worker"]["deploy"]
    assert on_gpus == services["search"]
    for variable in ("HF_HOME", "TORCH_HOME"):
        assert on_gpus["environment"][variable].startswith("/cache/")


def test_torch_compiles_no_kernel_since_a_host_may_lack_a_compiler(monkeypatch):
    pytest.importorskip("torch.backends.python_native")
    monkeypatch.delenv("TORCH_DISABLE_NATIVE_JIT")
    code = "import search, torch; print(torch.backends.python_native.get_dsl_operations('triton'))"
    assert run(sys.executable, "-c", code).stdout == "[]\n"
