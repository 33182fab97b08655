"""Whatever a model folder holds, `club rm` deletes what it should and nothing else, and its figure is true.

RM_SEEDS sets how many folders are tried.
"""

import os
import random
import stat
from contextlib import suppress
from pathlib import Path

import pytest

from club.errors import BadInput, Refused

from support.downloads import gguf, safetensors

ROUNDS = 3


class Scene:
    """Builds a random folder, and remembers what the rules say about each file in it."""

    def __init__(self, library, chance):
        self.library = library
        self.chance = chance
        self.root = library.folder.parent
        self.elsewhere = self.root / "elsewhere"
        self.elsewhere.mkdir()
        self.downloads = {}  # the variant for which club fetched each file that is still as it came
        self.weights = {}  # by variant
        self.in_use = set()
        for number in range(4):
            self._download(f"v{number}")
        for number in range(chance.randint(3, 8)):
            chance.choice([self._add_own_file, self._edit, self._link, self._hard_link, self._leave_part])(number)
        self._start_stacks()

    def files(self):
        """The entries of all folders, links included and never followed."""
        found = {}
        for top in (self.library.folder, self.elsewhere):
            for folder, folders, names in os.walk(top):
                entries = {Path(folder, name): Path(folder, name).lstat() for name in (*folders, *names)}
                found |= {path: entry for path, entry in entries.items() if not stat.S_ISDIR(entry.st_mode)}
        return found

    def _download(self, name):
        size = self.chance.randint(100, 9000)
        path, files = self.chance.choice(
            [
                (f"{name} a/m.gguf", {"m.gguf": gguf(size=size)}),
                (f"{name}-00001-of-00002.gguf", {f"{name}-0000{n}-of-00002.gguf": gguf(size=size) for n in (1, 2)}),
                (name, {"config.json": b"{}", "model.safetensors": safetensors(size=size)}),
            ]
        )
        before = self.files()
        self.weights[name] = self.library.pulled(name, path, files)
        self.downloads |= dict.fromkeys(self.files().keys() - before.keys(), name)

    def _any_download(self):
        return self.chance.choice(sorted(self.downloads) or [self.library.memory.weights])

    def _any_folder(self):
        return self.chance.choice(
            [self.elsewhere, *(path if path.is_dir() else path.parent for path in self.weights.values())]
        )

    def _add_own_file(self, number):
        path = self._any_folder() / self.chance.choice(["", "sub"]) / f"own{number}.txt"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(b"x" * self.chance.randint(1, 500))

    def _edit(self, number):
        path = self._any_download()
        path.write_bytes(path.read_bytes() + b" ")
        self.downloads.pop(path, None)

    def _link(self, number):
        (self.elsewhere / f"blob{number}").write_bytes(gguf(size=300))
        target = self.chance.choice([self.elsewhere / f"blob{number}", self.elsewhere])
        (self._any_folder() / f"link{number}").symlink_to(target)

    def _hard_link(self, number):
        path = self._any_folder() / f"hard{number}"
        path.hardlink_to(self._any_download())

    def _leave_part(self, number):
        Path(f"{self._any_download()}.part").write_bytes(b"another program's")

    def _start_stacks(self):
        """Two at most, so that each is the current or the previous one."""
        for number in range(self.chance.randint(0, 2)):
            main = self.library.variant(f"stack{number}", f"stack{number}.gguf")
            main.write_bytes(gguf())
            path = self.chance.choice(sorted(path for path in self.files() if path.is_relative_to(self.library.folder)))
            named = path.relative_to(self.library.folder)
            self.in_use |= {main, path}
            if self.chance.random() < 0.5:
                link = self.library.folder / f"by-link{number}"
                link.symlink_to(named)
                self.in_use.add(link)
                named = link.name
            spelling = self.chance.choice(["/models/{}", "--flag=/models/{}", "../models/{}", '["/models/{}"]'])
            self.library.club.switch(f"stack{number}", settings={"extra_args": ["--lora", spelling.format(named)]})


def taken_bytes(files):
    return sum({entry.st_ino: entry.st_size for entry in files.values() if stat.S_ISREG(entry.st_mode)}.values())


@pytest.mark.parametrize("seed", range(int(os.environ.get("RM_SEEDS", "6"))))
def test_rm_on_a_random_folder(library, seed):
    chance = random.Random(seed)
    scene = Scene(library, chance)
    for _ in range(ROUNDS):
        before = scene.files()
        targets = [
            *chance.sample([*scene.weights, *scene.weights.values()], 2),
            *chance.sample(sorted(before), chance.randint(0, 1)),
        ]
        yes = chance.random() < 0.5
        agreed = []

        def answer(question, agreed=agreed):
            agrees = chance.random() < 0.8
            agreed.extend(Path(line.split("B  ", 1)[1]) for line in question.splitlines()[:-1] if agrees)
            return agrees

        items = []
        with suppress(BadInput, Refused):  # for a file that is no model's, and for the answer no
            foretold = library.club.rm(*targets, dry_run=True).items if yes else None
            assert scene.files().keys() == before.keys()
            items = library.asking(answer).rm(*targets, yes=yes).items
            assert foretold is None or [(item.files, item.bytes) for item in foretold] == [
                (item.files, item.bytes) for item in items
            ]
        after = scene.files()
        gone = before.keys() - after.keys()
        asked_for = {path for path, name in scene.downloads.items() if {name, scene.weights[name]} & set(targets)}
        assert gone <= ({*asked_for, *targets} if yes else set(agreed))
        assert not gone & scene.in_use
        assert gone == {Path(file) for item in items for file in item.files}
        assert sum(item.bytes for item in items) == taken_bytes(before) - taken_bytes(after)

    library.club.down(now=True)
    library.club.rm(*scene.weights, yes=True)
    assert not scene.downloads.keys() & scene.files().keys(), "with no stack left, every download goes"
