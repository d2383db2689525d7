import errno
import os
import re
import signal
import stat
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pdelang.cache import cached, directory
from pdelang.cli import main
from pdelang.errors import BackendError
from pdelang.runtime.cpu import Compiler

CONTENT = b"kernel" * 1000


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    root = tmp_path / "a cache; $(with) odd 'names'"
    monkeypatch.setenv("PDELANG_CACHE", str(root))
    return root


def write(path):
    path.write_bytes(CONTENT)


def must_not_build(path):
    pytest.fail("the entry was built again")


def start_python(script):
    prelude = f"import os, sys\nfrom pdelang.cache import cached\nCONTENT = {CONTENT!r}\n"
    pipe = subprocess.PIPE
    return subprocess.Popen([sys.executable, "-c", prelude + script], stdin=pipe, stdout=pipe, text=True)


def test_an_entry_is_built_once(root):
    entry = cached(["key"], ".so", write)
    assert entry.read_bytes() == CONTENT
    assert entry.suffix == ".so"
    assert entry.is_relative_to(root)
    assert cached(["key"], ".so", must_not_build) == entry


def test_keys_that_join_to_the_same_text_differ():
    for key in (["ab", "c"], ["a", "bc"], ["abc"], ["abc", ""]):
        entry = cached(key, ".txt", lambda path, key=key: path.write_text(repr(key)))
        assert entry.read_text() == repr(key)


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME is Linux's")
def test_the_default_is_the_users_cache_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("PDELANG_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert directory() == tmp_path / "pdelang"


@pytest.mark.parametrize(
    "damaged", [b"", CONTENT[:100], CONTENT[:-1] + b"?"], ids=["empty", "cut", "changed"]
)
def test_a_damaged_entry_is_rebuilt(damaged):
    cached(["key"], ".so", write).write_bytes(damaged)
    assert cached(["key"], ".so", write).read_bytes() == CONTENT
    cached(["key"], ".so", must_not_build)


def test_a_failed_build_leaves_no_file(root):
    def fail(path):
        path.write_bytes(b"half")
        raise BackendError("syntax error")

    with pytest.raises(BackendError, match="syntax error"):
        cached(["key"], ".so", fail)
    assert not [path for path in root.rglob("*") if path.is_file()]


def test_a_build_killed_midway_is_not_served():
    killed = start_python(
        "cached(['key'], '.so', lambda path: (path.write_bytes(b'half'), os.kill(os.getpid(), 9)))"
    )
    killed.communicate()
    assert killed.returncode == -signal.SIGKILL
    assert cached(["key"], ".so", write).read_bytes() == CONTENT


def test_eight_threads_build_at_once():
    halfway = threading.Barrier(8, timeout=60)

    def build(path):
        with path.open("wb", buffering=0) as file:
            file.write(CONTENT[:100])
            halfway.wait()
            file.write(CONTENT[100:])

    with ThreadPoolExecutor(8) as pool:
        contents = list(pool.map(lambda _: cached(["key"], ".so", build).read_bytes(), range(8)))
    assert contents == [CONTENT] * 8


def test_eight_processes_build_at_once(root):
    script = """
def build(path):
    path.write_bytes(CONTENT[:100])
    print("halfway", flush=True)
    sys.stdin.read()
    path.write_bytes(CONTENT)
assert cached(["key"], ".so", build).read_bytes() == CONTENT
assert "torch" not in sys.modules
"""
    processes = [start_python(script) for _ in range(8)]
    assert [process.stdout.readline() for process in processes] == ["halfway\n"] * 8
    for process in processes:
        process.stdin.close()
    for process in processes:
        with process:
            assert process.wait() == 0
    assert list(root.glob("*/*")) == [cached(["key"], ".so", must_not_build)]


def test_the_cache_can_be_moved(root, tmp_path, monkeypatch):
    cached(["key"], ".so", write)
    monkeypatch.setenv("PDELANG_CACHE", str(root.rename(tmp_path / "moved")))
    assert cached(["key"], ".so", must_not_build).read_bytes() == CONTENT


def test_the_cache_is_private(root):
    entry = cached(["key"], ".so", write)
    assert {stat.S_IMODE(folder.stat().st_mode) for folder in (root, entry.parent)} == {0o700}


def test_an_entry_that_others_could_have_written_is_not_served():
    exposed = cached(["exposed"], ".so", write)
    exposed.parent.chmod(0o777)
    with pytest.warns(UserWarning, match="other users"):
        assert cached(["exposed"], ".so", write) != exposed


def test_a_folder_that_cannot_be_made_costs_only_a_warning(root, monkeypatch):
    # Permissions would not stop root, but a file in the way does.
    root.touch()
    monkeypatch.setenv("PDELANG_CACHE", str(root / "below"))
    with pytest.warns(UserWarning, match="Set PDELANG_CACHE"):
        assert cached(["homeless"], ".so", write).read_bytes() == CONTENT
        cached(["homeless"], ".so", must_not_build)


def disk_is_full_under(folder):
    def build(path):
        if path.is_relative_to(folder):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(path)

    return build


def test_a_full_disk_falls_back_to_the_temporary_folder(root):
    with pytest.warns(UserWarning, match="No space left"):
        entry = cached(["one full disk"], ".so", disk_is_full_under(root))
    assert entry.is_relative_to(tempfile.gettempdir())
    assert entry.read_bytes() == CONTENT


def test_no_space_anywhere_names_the_fix():
    with pytest.raises(BackendError, match=r"No space left.*Set PDELANG_CACHE"):
        cached(["all disks full"], ".so", disk_is_full_under(Path("/")))


def test_clearing_removes_entries_and_nothing_else(root, capsys):
    entry = cached(["key"], ".so", write)
    more = [cached(["key"], suffix, write) for suffix in (".cubin.json", ".npz")]
    others = [root / "thesis.tex", root / "data" / entry.name, root / ("0" * 32) / "notes.txt"]
    others.append(root / ("1" * 32) / f"{'2' * 32}.jpg")
    for file in others:
        file.parent.mkdir(exist_ok=True)
        file.touch()
    assert main(["cache"]) == main(["cache", "--clear"]) == 0
    assert re.search(r"(?s): 3 entries.*removed 3 entries", capsys.readouterr().out)
    assert not any(one.parent.exists() for one in (entry, *more)) and all(file.exists() for file in others)
    assert cached(["key"], ".so", write).read_bytes() == CONTENT


def test_a_compiler_that_is_killed_midway_is_named_and_leaves_no_entry(root, tmp_path):
    script = tmp_path / "compiler.py"
    script.write_text("import os, sys\nopen(sys.argv[-2], 'w').write('half')\nos.kill(os.getpid(), 9)")
    with pytest.raises(BackendError, match="killed by signal 9"):
        Compiler((sys.executable, str(script)), "").build("int kernel;")
    assert not [path for path in root.rglob("*") if path.is_file()]
