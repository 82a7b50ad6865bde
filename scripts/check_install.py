"""Install the project into a fresh environment outside the checkout, and use it there.

python scripts/check_install.py [--source wheel|sdist|git] [--oldest]
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = "import webgpu_ops, pathlib; print(pathlib.Path(webgpu_ops.__file__).parent)"
SAVE = "import webgpu_ops as wo; wo.save('x.safetensors', {})"
WRAP = "import webgpu_ops as wo; wo.pytorch.wrap(wo.Context(), wo.ops.gelu)"


class Environment:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        venv.create(folder / "venv", with_pip=True)
        self._programs = folder / "venv" / ("Scripts" if os.name == "nt" else "bin")

    def run(self, program: str, *arguments: str | Path, status: int = 0) -> str:
        return self.execute([self._programs / program, *arguments], status)

    def execute(self, command: str | list[str | Path], status: int = 0) -> str:
        """Text goes to the shell, as if a user had pasted it."""
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        variables["PYTHONUTF8"] = "1"
        done = subprocess.run(
            command,
            shell=isinstance(command, str),
            cwd=self.folder,
            env=variables,
            capture_output=True,
            encoding="utf-8",
        )
        if done.returncode != status:
            sys.exit(f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stderr if status else done.stdout

    def pip(self, *arguments: str | Path) -> None:
        self.run("python", "-m", "pip", *arguments)


def requirement(environment: Environment, source: str) -> str | Path:
    built = environment.folder / "dist"
    if source == "git":
        return f"git+{ROOT.as_uri()}"
    if source == "wheel":
        environment.pip("wheel", "--no-deps", "--wheel-dir", built, ROOT)
    else:
        environment.pip("install", "build")
        environment.run("python", "-m", "build", "--sdist", "--outdir", built, ROOT)
    return next(built.iterdir())


def oldest_dependencies() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    return [re.sub(r">=([^,]+).*", r"==\1", each) for each in project["dependencies"]]


def missing_files(package: Path) -> list[Path]:
    """Everything in the package's folder ships, and the shaders with it."""
    wanted = [path.relative_to(ROOT / "webgpu_ops") for path in ROOT.glob("webgpu_ops/**/*.*")]
    wanted += [path.relative_to(ROOT) for path in ROOT.glob("shaders/**/*.*")]
    return [path for path in wanted if path.suffix != ".pyc" and not (package / path).exists()]


def advised_command(environment: Environment, program: str, extra: str) -> str:
    advice = environment.run("python", "-c", program, status=1).splitlines()[-1]
    command = advice.partition("run: ")[2]
    if "pip install" not in command or f"[{extra}]" not in command:
        sys.exit(f"The missing {extra} extra gave no command to install it: {advice}")
    return command


def check_extras(environment: Environment) -> None:
    advised_command(environment, WRAP, "torch")  # Gigabytes, so it is not run.
    environment.execute(advised_command(environment, SAVE, "models"))
    environment.run("python", "-c", SAVE)


def check_plugin(environment: Environment) -> None:
    project = environment.folder / "kernel_project"
    shutil.copytree(ROOT / "examples" / project.name, project, ignore=lambda *_: ["__pycache__"])
    environment.pip("install", "pytest")
    environment.run("pytest", project, "--gpu-sanitize")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", choices=["wheel", "sdist", "git"], default="wheel")
    parser.add_argument(
        "--oldest", action="store_true", help="use the oldest version allowed of each dependency"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="webgpu ops ") as folder:
        environment = Environment(Path(folder))
        pins = oldest_dependencies() if options.oldest else []
        environment.pip("install", requirement(environment, options.source), *pins)
        if missing := missing_files(Path(environment.run("python", "-c", PACKAGE).strip())):
            sys.exit(f"These files were not installed: {', '.join(map(str, missing))}")
        environment.run("webgpu-ops", "run", "--help")
        print(environment.run("webgpu-ops", "info").splitlines()[0])
        environment.run("webgpu-ops", "demo")
        check_plugin(environment)
        check_extras(environment)
    print(f"The {options.source} install works.")


if __name__ == "__main__":
    main()
